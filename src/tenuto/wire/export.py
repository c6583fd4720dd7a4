"""Cadence's history export: what `cadence workflow show --of` writes and its replayers read.

It is a bare JSON array of events in their Thrift shape, with bytes in base64. That shape holds
durations in whole seconds, so a shorter one comes back rounded up.
"""

import base64
import json
from collections.abc import Iterable
from typing import Any

from tenuto.wire import pb
from tenuto.wire.thrift_shape import expect, from_thrift, to_thrift

_SUFFIX = "EventAttributes"
_ATTRIBUTES: dict[str, str] = {
    field.message_type.name.removesuffix(_SUFFIX): field.json_name
    for field in pb.HistoryEvent.DESCRIPTOR.fields
    if field.message_type and field.containing_oneof
}
_TYPES = {key: kind for kind, key in _ATTRIBUTES.items()}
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


def _event(entry: Any) -> pb.HistoryEvent:
    kind = expect(entry, dict).get("eventType")
    if kind is None and entry.keys() & {"eventTime", "event_time", "event_id", *_TYPES}:
        raise ValueError("it has no eventType, so it looks like proto JSON and not an export")
    if not isinstance(kind, str):
        raise ValueError("its eventType is missing or is not a string")
    if kind not in _ATTRIBUTES:
        raise ValueError(f"the event type {kind[:80]!r} is unknown")
    own = _ATTRIBUTES[kind]
    if entry.get(own) is None:
        raise ValueError(f"it has no {own}")
    # Another kind's attributes would displace these, as protobuf holds only one.
    entry = {key: value for key, value in entry.items() if key == own or key not in _TYPES}
    return pb.HistoryEvent(**from_thrift(entry, pb.HistoryEvent.DESCRIPTOR, _bytes))


def _entry(event: pb.HistoryEvent) -> dict[str, Any]:
    shaped = to_thrift(event)
    kind = next((_TYPES[key] for key in shaped if key in _TYPES), None)
    if kind is None:
        raise BadExport(f"Event {event.event_id} is of an unknown type and cannot be exported.")
    return {"eventId": event.event_id, "eventType": kind} | shaped


def _bytes(value: Any) -> bytes:
    text = expect(value, str)
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("the string is not base64") from None


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
