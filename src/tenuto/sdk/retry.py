"""How often something is tried."""

from dataclasses import dataclass
from datetime import timedelta

from tenuto.sdk.failures import FINAL
from tenuto.wire import pb
from tenuto.wire.values import FOREVER, duration, grown


def micros(span: timedelta) -> int:
    if not isinstance(span, timedelta):
        raise TypeError(f"Expected a timedelta, such as timedelta(seconds=30), not {span!r}.")
    return min(span // timedelta(microseconds=1), FOREVER)


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Wait `initial` after the first try, and `factor` times longer after each, up to `maximum`."""

    attempts: int | None = 5
    """Tries in all; None for no limit."""

    initial: timedelta = timedelta(seconds=1)
    factor: float = 2.0
    maximum: timedelta = timedelta(minutes=5)

    unless: tuple[str, ...] = ()
    """Names of exception classes, or reasons of other languages' failures, that end the tries."""

    def __post_init__(self) -> None:
        if not (isinstance(self.unless, tuple) and all(isinstance(n, str) for n in self.unless)):
            raise TypeError('unless takes a tuple of names, such as ("ValueError",).')
        if self.attempts is not None and self.attempts < 1:
            raise ValueError("attempts must be at least 1, or None for no limit.")
        if not 0 < micros(self.initial) <= micros(self.maximum):
            raise ValueError("initial must be above zero, and no longer than maximum.")
        if not self.factor >= 1:
            raise ValueError("factor must be at least 1.")

    def wait(self, tries: int) -> int:
        return grown(micros(self.initial), self.factor, tries - 1, micros(self.maximum))

    def policy(self) -> pb.RetryPolicy:
        return pb.RetryPolicy(
            initial_interval=duration(micros(self.initial)),
            backoff_coefficient=self.factor,
            maximum_interval=duration(micros(self.maximum)),
            maximum_attempts=self.attempts or 0,
            expiration_interval=None if self.attempts else duration(FOREVER),
            non_retryable_error_reasons=[FINAL, *self.unless],
        )
