"""Retry policies, which activities, children and workflows share."""

from tenuto.core.state import Retry
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import FOREVER, grown, span

# Trying again cannot make these fit.
_NEVER_RETRIED = frozenset(
    {
        "COMPLETE_RESULT_EXCEEDS_LIMIT",
        "CANCEL_DETAILS_EXCEEDS_LIMIT",
        "HEARTBEAT_EXCEEDS_LIMIT",
        "DECISION_BLOB_SIZE_EXCEEDS_LIMIT",
    }
)


def timeout_reason(timeout_type: int) -> str:
    """Non-retryable lists and Go's sessions match this spelling."""
    name = pb.TimeoutType.Name(timeout_type).removeprefix("TIMEOUT_TYPE_")
    return f"cadenceInternal:Timeout {name}"


def check(policy: pb.RetryPolicy) -> None:
    initial, maximum = span(policy.initial_interval), span(policy.maximum_interval)
    expiration = span(policy.expiration_interval)
    if initial <= 0:
        raise BadRequest("The retry policy's initial interval must be above 0.")
    if not policy.backoff_coefficient >= 1:
        raise BadRequest("The retry policy's backoff coefficient must be at least 1.")
    if maximum and maximum < initial:
        raise BadRequest("The retry policy's maximum interval is below its initial interval.")
    if policy.maximum_attempts < 0 or expiration < 0:
        raise BadRequest("The retry policy's attempts and expiration must not be negative.")
    if not policy.maximum_attempts and not expiration:
        raise BadRequest("The retry policy needs maximum attempts or an expiration interval.")


def parse(policy: pb.RetryPolicy, expires_at: int) -> Retry:
    return Retry(
        span(policy.initial_interval),
        policy.backoff_coefficient,
        span(policy.maximum_interval),
        policy.maximum_attempts,
        expires_at,
        list(policy.non_retryable_error_reasons),
    )


def backoff(policy: Retry, attempt: int, reason: str, now: int) -> int | None:
    """The wait after `attempt`, counted from 0, has failed; None if there is no further one."""
    if policy.attempts and attempt + 1 >= policy.attempts:
        return None
    if reason in policy.final_reasons or reason in _NEVER_RETRIED:
        return None
    wait = grown(policy.initial, policy.coefficient, attempt, policy.maximum or FOREVER)
    return None if policy.expires_at and now + wait > policy.expires_at else wait
