"""How many runs may go at once."""

import dataclasses
import functools
from datetime import timedelta

import msgspec

from tenuto.sdk.retry import micros
from tenuto.wire import lanes
from tenuto.wire.errors import BadRequest

_DEFAULTS = lanes.Policy()


@dataclasses.dataclass(frozen=True)
class Lane:
    """With a key, an option of a start. Without one, a type's policy for `client.set_lane`."""

    key: str = ""
    _: dataclasses.KW_ONLY
    policy: lanes.Kind = _DEFAULTS.policy
    limit: int = _DEFAULTS.limit
    queue: int = _DEFAULTS.queue
    """How many may wait."""

    wait: timedelta | None = None
    """How long one may wait."""

    grace: timedelta = timedelta(seconds=_DEFAULTS.grace)
    """Under `serial_priority`, between an earlier run's cancel and its termination."""

    rate: float = 0
    per: timedelta = timedelta(seconds=_DEFAULTS.per)
    """At most `rate` runs are admitted in this time, evenly spaced."""

    debounce: timedelta | None = None
    """A run waits this long, and is discarded if another comes meanwhile."""

    def __post_init__(self) -> None:
        if self.wait is not None and not micros(self.wait):
            raise ValueError('For runs that do not wait at all, use policy="serial_discard".')
        try:
            lanes.parse(self.json, is_keyed=bool(self.key))
        except BadRequest as error:
            raise ValueError(str(error)) from None

    @functools.cached_property
    def json(self) -> bytes:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name in ("wait", "grace", "per", "debounce"):
            fields[name] = 0 if fields[name] is None else min(micros(fields[name]) / 1e6, 1e9)
        return msgspec.json.encode(fields)
