"""Cadence's messages in the shape of their Thrift twins, as dicts of plain values.

One mapping, `slots`, serves both directions. It follows from the descriptors: names are in
lowerCamelCase, a payload is its bytes, a duration is whole seconds under a name that ends in
`Seconds`, a time is nanoseconds, and an enum is a name. The tables hold the exceptions.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp


def _failure(field: str, reason: str, details: str, options: str | None) -> dict[str, str | None]:
    return {f"{field}.reason": reason, f"{field}.details": details, f"{field}.options": options}


_FAILURE = _failure("failure", "reason", "details", None)
_LAST_FAILURE = _failure(
    "last_failure", "lastFailureReason", "lastFailureDetails", "lastFailureOptions"
)

# By message, less "EventAttributes". A dotted path is flattened, and None has no counterpart.
_NAMES: dict[str, dict[str, str | None]] = {
    "HistoryEvent": {"event_time": "timestamp"},
    "ResetPointInfo": {"created_time": "createdTimeNano", "expiring_time": "expiringTimeNano"},
    "RetryPolicy": {
        "initial_interval": "initialIntervalInSeconds",
        "maximum_interval": "maximumIntervalInSeconds",
        "expiration_interval": "expirationIntervalInSeconds",
        "non_retryable_error_reasons": "nonRetriableErrorReasons",
    },
    "WorkflowExecutionStarted": {
        "parent_execution_info.domain_id": "parentWorkflowDomainID",  # In exports, not in the IDL.
        "parent_execution_info.domain_name": "parentWorkflowDomain",
        "parent_execution_info.workflow_execution": "parentWorkflowExecution",
        "parent_execution_info.initiated_id": "parentInitiatedEventId",
        "expiration_time": "expirationTimestamp",
        "first_scheduled_time": "firstScheduledTimeNano",
        **_failure("continued_failure", "continuedFailureReason", "continuedFailureDetails", None),
    },
    "WorkflowExecutionFailed": _FAILURE,
    "WorkflowExecutionCancelRequested": {
        "external_execution_info.workflow_execution": "externalWorkflowExecution",
        "external_execution_info.initiated_id": "externalInitiatedEventId",
    },
    "WorkflowExecutionContinuedAsNew": {
        "backoff_start_interval": "backoffStartIntervalInSeconds",
        **_failure("failure", "failureReason", "failureDetails", None),
    },
    "DecisionTaskFailed": _FAILURE,
    "ActivityTaskStarted": _LAST_FAILURE,
    "ActivityTaskFailed": _failure("failure", "reason", "details", "failureOptions"),
    "ActivityTaskTimedOut": _LAST_FAILURE,
    "StartChildWorkflowExecutionInitiated": {"first_run_at": "firstRunAtTimestamp"},
    "ChildWorkflowExecutionFailed": _FAILURE,
}

_CAMEL_CASE_ENUMS = {"ContinueAsNewInitiator", "FailureCategory", "WorkflowIdReusePolicy"}
_ENUM_SPELLINGS = {"BUFFER_ONE": "BUFFERONE", "RESET_STICKY_TASK_LIST": "RESET_STICKY_TASKLIST"}

# Cadence's CLI writes the server's own types, which stray from the IDL. These are only read.
_ALIASES = {"firstScheduleTimeNano": "firstScheduledTimeNano", "PartitionConfig": "partitionConfig"}

_WIDE_SECONDS = {"start_to_fire_timeout"}  # Every other duration has 32 bits.
_NANOS = 10**9

_JSON_KINDS: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    float: "a decimal number",
    bool: "a boolean",
    type(None): "null",
}


class BadShape(ValueError):
    """A value does not fit its field. The message starts with the field's path."""


@functools.cache
def slots(descriptor: Any) -> dict[str, tuple[Any, ...]]:
    """For each Thrift field of a message, the protobuf fields that lead to its value."""
    names = _NAMES.get(descriptor.name.removesuffix("EventAttributes"), {})
    flattened = {path.partition(".")[0] for path in names if "." in path}
    found: dict[str | None, tuple[Any, ...]] = {}
    for field in descriptor.fields:
        if field.name in flattened:
            for inner in field.message_type.fields:
                found[names[f"{field.name}.{inner.name}"]] = (field, inner)
        else:
            usual = field.json_name + ("Seconds" if _kind(field) == "Duration" else "")
            found[names.get(field.name, usual)] = (field,)
    return {name: path for name, path in found.items() if name}


def to_thrift(message: Message) -> dict[str, Any]:
    """Zeros and empty strings are kept: a failure with no reason is still a failure."""
    shaped: dict[str, Any] = {}
    for name, (*outer, field) in slots(message.DESCRIPTOR).items():
        if outer and not message.HasField(outer[0].name):
            continue
        holder = getattr(message, outer[0].name) if outer else message
        if field.has_presence and not holder.HasField(field.name):
            continue
        value = getattr(holder, field.name)
        if not value and (field.is_repeated or field.type == Field.TYPE_BYTES):
            continue
        if entry := _map_value(field):
            shaped[name] = {key: _plain(entry, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            shaped[name] = [_plain(field, item) for item in value]
        elif (plain := _plain(field, value)) is not None:
            shaped[name] = plain
    return shaped


def from_thrift(shaped: Any, descriptor: Any, binary: Callable[[Any], bytes]) -> dict[str, Any]:
    """The arguments that build the message. `binary` decodes the transport's form of bytes."""
    known = slots(descriptor)
    fields: dict[str, Any] = {}
    for name, value in expect(shaped, dict).items():
        path = known.get(_ALIASES.get(name, name))
        if path is None or value is None:
            continue
        *outer, field = path
        holder = fields.setdefault(outer[0].name, {}) if outer else fields
        try:
            if entry := _map_value(field):
                value = {
                    _text(key): _proto(entry, item, binary)
                    for key, item in expect(value, dict).items()
                }
            elif field.is_repeated:
                value = [_proto(field, item, binary) for item in expect(value, list)]
            else:
                value = _proto(field, value, binary)
        except BadShape as error:
            raise BadShape(f"{name}.{error}") from None
        except (ValueError, OverflowError) as error:
            raise BadShape(f"{name}: {error}".rstrip(".")) from None
        holder[field.name] = value
    return fields


def expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:  # Not `isinstance`, to which a boolean is an integer.
        raise ValueError(f"expected {_JSON_KINDS[kinds[0]]}, found {_JSON_KINDS[type(value)]}")
    return value


def _plain(field: Any, value: Any) -> Any:
    match _kind(field):
        case None if isinstance(value, float):
            return min(value, sys.float_info.max)  # JSON has no infinity.
        case None:
            return _enum_names(field.enum_type).get(value) if field.enum_type else value
        case "Payload":
            return value.data
        case "Duration":  # Rounded up, as zero would mean that there is no timeout.
            return _clamped(value.seconds + (value.nanos > 0), _seconds_bits(field))
        case "Timestamp":
            return _clamped(value.seconds * _NANOS + value.nanos, 64)
        case _:
            return to_thrift(value)


def _proto(field: Any, value: Any, binary: Callable[[Any], bytes]) -> Any:
    match _kind(field) or field.type:
        case "Payload":  # In a map, Go writes an entry without bytes as null.
            return {"data": b"" if value is None else binary(value)}
        case "Duration":
            return {"seconds": _integer(value, _seconds_bits(field))}
        case "Timestamp" if type(value) is str and field.name == "first_scheduled_time":
            time = Timestamp()
            time.FromJsonString(value)  # The CLI's `firstScheduleTimeNano` is in RFC 3339.
            return time
        case "Timestamp":
            seconds, nanos = divmod(_integer(value, 64), _NANOS)
            return {"seconds": seconds, "nanos": nanos}
        case Field.TYPE_ENUM:
            return _enum_number(field.enum_type, expect(value, str, int))
        case Field.TYPE_BYTES:
            return binary(value)
        case Field.TYPE_STRING:
            return _text(value)
        case Field.TYPE_BOOL:
            return expect(value, bool)
        case Field.TYPE_DOUBLE:
            return float(expect(value, float, int))
        case Field.TYPE_INT32 | Field.TYPE_INT64:
            return _integer(value, 32 if field.type == Field.TYPE_INT32 else 64)
        case _:
            return from_thrift(value, field.message_type, binary)


def _kind(field: Any) -> str | None:
    return field.message_type.name if field.message_type else None


def _map_value(field: Any) -> Any:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _seconds_bits(field: Any) -> int:
    return 64 if field.name in _WIDE_SECONDS else 32


def _clamped(value: int, bits: int) -> int:
    limit = 1 << bits - 1
    return max(-limit, min(value, limit - 1))


def _integer(value: Any, bits: int) -> Any:
    if _clamped(expect(value, int), bits) != value:
        raise ValueError(f"the number does not fit in {bits} bits")
    return value


def _text(value: Any) -> Any:
    expect(value, str).encode()  # JSON can spell half of a surrogate pair, and protobuf cannot.
    return value


@functools.cache
def _enum_names(enum: Any) -> dict[int, str]:
    """Protobuf's zero, `<PREFIX>_INVALID`, is an absent field in Thrift."""
    prefix = enum.values_by_number[0].name.removesuffix("INVALID")
    names = {value.number: value.name.removeprefix(prefix) for value in enum.values if value.number}
    if enum.name in _CAMEL_CASE_ENUMS:
        return {number: name.title().replace("_", "") for number, name in names.items()}
    return {number: _ENUM_SPELLINGS.get(name, name) for number, name in names.items()}


def _enum_number(enum: Any, value: str | int) -> int:
    """The CLI writes `Timeout` and `..._I_D`, and a cron overlap policy as its Thrift number."""
    wanted = value.replace("_", "").upper() if isinstance(value, str) else value
    for number, name in _enum_names(enum).items():
        if wanted in (number - 1, name.replace("_", "").upper()):
            return number
    raise ValueError(f"{value!r:.80} is not a {enum.name}")
