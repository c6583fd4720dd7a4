"""Cadence's history export: what `cadence workflow show --of` writes and its replayers read.

It is a bare JSON array of events in their Thrift shape, with bytes in base64. That shape holds
durations in whole seconds, so a shorter one comes back rounded up.
"""

import base64
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

from tenuto.wire import pb
from tenuto.wire.thrift import shape
from tenuto.wire.thrift.shape import expect
from tenuto.wire.thrift.tables import twin

# Cadence's CLI writes the server's own types, which stray from the IDL. These are only read.
_ALIASES = {"firstScheduleTimeNano": "firstScheduledTimeNano", "PartitionConfig": "partitionConfig"}
_PROTO_JSON_KEYS = ("eventTime", "event_time", "event_id")
_EVENT = pb.HistoryEvent.DESCRIPTOR
_START = "WorkflowExecutionStarted"
_REMEDY = "Export it with `cadence workflow show --of FILE`."


class BadExport(ValueError):
    """The data is not an exported history, or an event cannot be part of one."""


def read(data: bytes) -> list[pb.HistoryEvent]:
    """The events of a file in UTF-8, UTF-16 or UTF-32. Unknown fields are ignored."""
    try:
        entries = json.loads(data)
    except RecursionError:
        raise BadExport("The history is nested too deeply to be an export.") from None
    except ValueError as error:
        raise BadExport(f"The history is not JSON: {error}.") from None
    if isinstance(entries, dict) and entries.keys() & {"events", "history"}:
        raise BadExport(f"The history is an object, as in proto JSON, not an array. {_REMEDY}")
    if not isinstance(entries, list):
        raise BadExport(f"The history is not an array of events. {_REMEDY}")
    if not entries:
        raise BadExport(f"The history is empty. It must begin with {_START}.")
    events = []
    for position, entry in enumerate(entries, 1):
        try:
            events.append(_event(entry))
        except ValueError as error:
            raise BadExport(f"Event {position} of the history is malformed: {error}.") from None
    if (first := entries[0]["eventType"]) != _START:
        raise BadExport(f"Event 1 of the history is {first}. It must be {_START}.")
    return events


def write(events: Iterable[pb.HistoryEvent]) -> bytes:
    """One event to a line, so that a saved history can be searched and compared."""
    lines = (json.dumps(_entry(event), separators=(",", ":"), default=_base64) for event in events)
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()


@functools.cache
def _attributes() -> dict[str, str]:
    return shape.cases(twin(_EVENT))


def _event(entry: Any) -> pb.HistoryEvent:
    kind, attributes = expect(entry, dict).get("eventType"), _attributes()
    if kind is None and entry.keys() & {*_PROTO_JSON_KEYS, *attributes.values()}:
        raise ValueError("it has no eventType, so it looks like proto JSON and not an export")
    if not isinstance(kind, str):
        raise ValueError("its eventType is missing or is not a string")
    if kind not in attributes:
        raise ValueError(f"the event type {kind[:80]!r} is unknown")
    if entry.get(attributes[kind]) is None:
        raise ValueError(f"it has no {attributes[kind]}")
    return pb.HistoryEvent(**shape.reader(twin(_EVENT), _JSON)(entry))


def _entry(event: pb.HistoryEvent) -> dict[str, Any]:
    shaped = shape.writer(twin(_EVENT), _JSON)(event)
    if "eventType" not in shaped:
        raise BadExport(f"Event {event.event_id} is of an unknown type and cannot be exported.")
    first: dict[str, Any] = dict.fromkeys(("eventId", "eventType"))
    return first | dict(shaped)


def _packer(slots: shape.Twin) -> Callable[[dict[str, Any]], dict[str, Any]]:
    names = [slot.name for slot in slots]
    return lambda values: {name: values[name] for name in names if values.get(name) is not None}


def _unpack(struct: Any) -> dict[str, Any]:
    return {_ALIASES.get(name, name): value for name, value in expect(struct, dict).items()}


def _text(value: Any) -> Any:
    expect(value, str).encode()  # JSON can spell half of a surrogate pair, and protobuf cannot.
    return value


def _bytes(value: Any) -> bytes:
    text = expect(value, str)
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("the string is not base64") from None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_JSON = shape.Form(_packer, _unpack, _text, _bytes, is_json=True)
