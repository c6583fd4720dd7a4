"""An activity's terms: its type, task list, timeouts and retry policy.

Calls differ in their id, input and header, but most share their terms with many others. So terms
are checked and read once, and remembered by their bytes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tenuto.core import checks, retry
from tenuto.core.state import Retry
from tenuto.env import MINUTE
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import duration, recast, span

Asked = pb.ScheduleActivityTaskDecisionAttributes
Scheduled = pb.ActivityTaskScheduledEventAttributes

_WAITED_TOO_LONG = retry.timeout_reason(pb.TIMEOUT_TYPE_SCHEDULE_TO_START)
_REMEMBERED_BYTES = 2 * limits.KIB


class Terms(NamedTuple):
    names: tuple[str, str, str]  # Its type, domain and task list.
    timeouts: tuple[int, int, int, int]  # In the order of an `Activity`'s.
    policy: Retry | None  # It expires at a time after the start.


def _by_terms[T](read: Callable[..., T]) -> Callable[..., T]:
    """`read` gets the bytes of a message that has only its terms left."""
    remembered = functools.lru_cache(maxsize=1024)(read)

    def of(message: Any, *args: Any) -> T:
        bare = type(message)()
        bare.CopyFrom(message)
        bare.activity_id = ""
        bare.ClearField("input")
        bare.ClearField("header")
        if type(bare) is Scheduled:
            bare.decision_task_completed_event_id = 0
        data = bare.SerializeToString()
        return (remembered if len(data) <= _REMEMBERED_BYTES else read)(data, *args)

    return of


@_by_terms
def _checked(data: bytes, task_list: str, longest: int) -> bytes:
    a = Asked.FromString(data)
    checks.name(a.activity_type.name, "activity type")
    checks.inherited_task_list(a.task_list, task_list)
    if a.HasField("retry_policy"):
        retry.check(a.retry_policy)
    _derive_timeouts(a, longest)
    return recast(a, Scheduled).SerializeToString()


def scheduled(asked: Asked, task_list: str, longest: int) -> Scheduled:
    """A decision's event, with what it leaves to its run filled in. Raises `BadRequest`."""
    event = Scheduled.FromString(_checked(asked, task_list, longest))
    event.activity_id = asked.activity_id
    if asked.HasField("input"):
        event.input.CopyFrom(asked.input)
    if asked.HasField("header"):
        event.header.CopyFrom(asked.header)
    return event


@_by_terms
def of(data: bytes) -> Terms:
    """Those of a `Scheduled`."""
    a, policy = Scheduled.FromString(data), None
    if a.HasField("retry_policy"):
        policy = retry.parse(a.retry_policy, span(a.retry_policy.expiration_interval))
    return Terms(
        (a.activity_type.name, a.domain, a.task_list.name),
        (
            span(a.schedule_to_start_timeout),
            span(a.schedule_to_close_timeout),
            span(a.start_to_close_timeout),
            span(a.heartbeat_timeout),
        ),
        policy,
    )


def _derive_timeouts(a: Asked, longest: int) -> None:
    fields = (
        a.schedule_to_close_timeout,
        a.schedule_to_start_timeout,
        a.start_to_close_timeout,
        a.heartbeat_timeout,
    )
    given = [span(field) for field in fields]
    if min(given) < 0:
        raise BadRequest("An activity's timeouts must not be negative.")
    whole, wait, work, heartbeat = (min(timeout, longest) for timeout in given)
    if whole:
        wait, work = wait or whole, work or whole
    elif wait and work:
        whole = min(wait + work, longest)
    else:
        raise BadRequest(
            "An activity needs a schedule-to-close timeout, "
            "or both a schedule-to-start and a start-to-close timeout."
        )
    if a.HasField("retry_policy"):
        policy = a.retry_policy
        window = min(span(policy.expiration_interval) or longest, longest)
        whole = max(whole, window)
        if _WAITED_TOO_LONG not in policy.non_retryable_error_reasons:
            wait = max(wait, min(window, 30 * MINUTE))
    for field, old, new in zip(fields, given, (whole, wait, work, heartbeat), strict=True):
        if new != old:
            field.CopyFrom(duration(new))
