"""Search attributes: their kinds, and their values in the form that is stored and compared."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from types import GenericAlias
from typing import Annotated, Any

import msgspec

from tenuto.wire import attention


class Kind(IntEnum):
    """The numbers are those of Cadence's `IndexedValueType`."""

    STRING = 1
    KEYWORD = 2
    INT = 3
    DOUBLE = 4
    BOOL = 5
    DATETIME = 6


Value = str | int | float
"""A time is Unix nanoseconds, and a truth 0 or 1."""

Kinds = Mapping[str, Kind]


def _all(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


TIMES = _all(Kind.INT, "StartTime ExecutionTime CloseTime UpdateTime ScheduledExecutionTime")
SYSTEM: Kinds = {
    **_all(Kind.KEYWORD, "DomainID WorkflowID RunID WorkflowType TaskList CronSchedule"),
    **_all(Kind.KEYWORD, "ClusterAttributeScope ClusterAttributeName"),
    **_all(Kind.INT, "CloseStatus ExecutionStatus HistoryLength NumClusters"),
    **TIMES,
    "IsCron": Kind.BOOL,
}
"""What the server knows of every run. Nobody sets these."""

DEFAULTS: Kinds = {
    **_all(Kind.STRING, "CustomStringField CustomDomain Operator"),
    **_all(Kind.KEYWORD, "CustomKeywordField CadenceChangeVersion BinaryChecksums"),
    **_all(Kind.KEYWORD, "CadenceScheduleID CadenceScheduleBackfillID"),
    **_all(Kind.KEYWORD, "CadenceScheduleState CadenceScheduleCron CadenceScheduleWorkflowType"),
    **_all(Kind.BOOL, "CustomBoolField CadenceScheduleIsBackfill"),
    **_all(Kind.DATETIME, "CustomDatetimeField CadenceScheduleTime"),
    attention.ATTRIBUTE: Kind.KEYWORD,
    "CustomIntField": Kind.INT,
    "CustomDoubleField": Kind.DOUBLE,
}

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
LARGEST = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TYPES: dict[Kind, Any] = {
    Kind.STRING: str,
    Kind.KEYWORD: str,
    Kind.INT: Annotated[int, msgspec.Meta(ge=-LARGEST, le=LARGEST)],
    Kind.DOUBLE: float,
    Kind.BOOL: bool,
    Kind.DATETIME: Annotated[datetime, msgspec.Meta(tz=True)],
}
_DECODERS = {
    kind: msgspec.json.Decoder(one | GenericAlias(list, one) | None) for kind, one in _TYPES.items()
}


def nanos(time: datetime) -> int:
    """Times beyond 64 bits, such as Go's zero time, count as the nearest that fits."""
    return max(-LARGEST, min((time - _EPOCH) // timedelta(microseconds=1) * 1000, LARGEST))


def words(text: str) -> str:
    """A String as it is matched: a phrase is found in it if the phrase's words are."""
    return " " + " ".join(re.findall(r"\w+", text.casefold())) + " "


def values(kind: Kind, data: bytes) -> list[Value]:
    """What an attribute's JSON holds: one value, several or none. Raises `ValueError`."""
    try:
        decoded = _DECODERS[kind].decode(data)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    found: Any = decoded if isinstance(decoded, list) else [] if decoded is None else [decoded]
    if kind == Kind.DATETIME:
        found = map(nanos, found)
    elif kind == Kind.STRING:
        found = map(words, found)
    return list(dict.fromkeys(found))
