"""Conversions between protobuf values and ours, in which times are whole microseconds."""

import functools
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.env import DAY, MILLISECOND, MINUTE, SECOND
from tenuto.wire import pb

FOREVER = 50 * 365 * DAY
"""No deadline in practice. Go and Java hold seconds in 32 bits, which ends at 68 years."""

_UNITS = {
    "ns": 0.001,
    "us": 1,
    "µs": 1,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": MINUTE,
    "h": 60 * MINUTE,
}
_SPAN = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_SPAN = 200 * 365 * DAY  # Sums of a few such spans still fit a Timestamp.


def span(value: Duration) -> int:
    micros = value.seconds * SECOND + value.nanos // 1000
    return micros if micros < _LONGEST_SPAN else _LONGEST_SPAN


def instant(value: Timestamp) -> int:
    return value.seconds * SECOND + value.nanos // 1000


@functools.lru_cache(maxsize=1024)
def duration(micros: int) -> Duration:
    """The result is shared: pass it to a message, which copies it, and do not change it."""
    return Duration(seconds=micros // SECOND, nanos=micros % SECOND * 1000)


def timestamp(micros: int) -> Timestamp | None:
    """Zero means that there is no such time, and leaves a message's field unset."""
    return Timestamp(seconds=micros // SECOND, nanos=micros % SECOND * 1000) if micros else None


def parse_span(text: str) -> int:
    """A duration as Go writes it."""
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 1h30m")
    return sum(round(float(number) * _UNITS[unit]) for number, unit in _SPAN.findall(text))


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def from_datetime(time: datetime) -> int:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise ValueError(f"Expected a datetime with a time zone, not {time!r}.")
    return (time - _EPOCH) // timedelta(microseconds=1)


def grown(initial: int, factor: float, times: int, longest: int) -> int:
    """A wait that has been multiplied so many times."""
    try:
        return int(min(initial * factor**times, longest))
    except OverflowError:
        return longest


def page_size(asked: int, most: int) -> int:
    return asked if 0 < asked < most else most


def payload(data: bytes | None) -> pb.Payload | None:
    return None if data is None else pb.Payload(data=data)


def optional(message: Message, field: str) -> Any:
    """A field or None, which keeps an absent payload apart from an empty one."""
    return getattr(message, field) if message.HasField(field) else None


def attributes(message: pb.HistoryEvent | pb.Decision) -> Any:
    """The part of an event or decision that says what it is; None when it is missing."""
    field = message.WhichOneof("attributes")
    return getattr(message, field) if field else None


@functools.cache
def _fields(source: Any, kind: Any) -> tuple[frozenset[str], tuple[str, ...] | None]:
    """The names in `kind`; and the few fields of `source` without which its bytes are a `kind`."""
    ours = kind.fields_by_name
    unlike = [
        field
        for field in source.fields
        if field.name not in ours or _form(ours[field.name]) != _form(field)
    ]
    are_few = len(unlike) <= 2 and all(field.has_presence for field in unlike)
    return frozenset(ours), tuple(field.name for field in unlike) if are_few else None


def _form(field: Any) -> tuple[object, ...]:
    return field.number, field.type, field.message_type, field.enum_type, field.is_repeated


def recast[M: Message](source: Message, kind: type[M], **fields: Any) -> M:
    """A message of another kind, with the given fields and those of the same name in `source`."""
    names, unlike = _fields(source.DESCRIPTOR, kind.DESCRIPTOR)
    if not fields and unlike is not None and not any(map(source.HasField, unlike)):
        copy: Any = kind.FromString(source.SerializeToString())
        copy.DiscardUnknownFields()
        return copy  # type: ignore[no-any-return]
    for field, value in source.ListFields():
        name = field.name
        if name in names and name not in fields:
            fields[name] = value
    return kind(**fields)
