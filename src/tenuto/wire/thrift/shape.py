"""Turns a protobuf message into the shape of its Thrift twin, and back.

`twins.txt` says where each field goes, in both directions. How a value changes follows from its
protobuf type: a payload is its bytes, a duration whole seconds, and a time nanoseconds. A `Form`
holds the little in which JSON and Thrift's binary protocol differ.
"""

import functools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.thrift.tables import Slot, kind_of, map_value, twin

type Convert = Callable[[Any], Any]
type Twin = tuple[Slot, ...]

_CAMEL_CASE_ENUMS = {"ContinueAsNewInitiator", "FailureCategory", "WorkflowIdReusePolicy"}
_ENUM_SPELLINGS = {"BUFFER_ONE": "BUFFERONE", "RESET_STICKY_TASK_LIST": "RESET_STICKY_TASKLIST"}
# Thrift's other enums have no INVALID, so their numbers are one below protobuf's.
_SAME_NUMBERS = {
    *("FailoverType", "IsolationGroupState"),
    *("ScheduleCatchUpPolicy", "ScheduleOverlapPolicy"),
}
_NANOS = 10**9
_DAY = 86_400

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


@dataclass(frozen=True, eq=False)
class Form:
    packer: Callable[[Twin], Callable[[dict[str, Any]], Any]]
    """Gives what makes a struct of the values by name."""

    unpack: Callable[[Any], Mapping[str, Any]]
    text: Callable[[Any], str]
    binary: Callable[[Any], bytes]
    is_json: bool = False
    """Enums go by name, numbers are finite, and empty lists and maps are left out."""


@functools.cache
def writer(slots: Twin, form: Form) -> Convert:
    """From a message to a struct. Zeros are kept: a failure with no reason is still a failure."""
    values, pack = _values(slots, form), form.packer(slots)
    return lambda message: pack(values(message))


@functools.cache
def reader(slots: Twin, form: Form) -> Callable[[Any], dict[str, Any]]:
    """From a struct to the arguments that build its message. Raises `ValueError`."""
    plan = {slot.name: _reading(slot, form) for slot in slots if slot.note != "case"}
    tag = next((slot.name for slot in slots if slot.note == "case"), "")
    cases, unpack = {} if not tag else _cases(slots, form), form.unpack
    alternatives = set(cases.values())

    def read(struct: Any) -> dict[str, Any]:
        given, fields = unpack(struct), dict[str, Any]()
        chosen = cases.get(given.get(tag)) if tag else None
        for name, value in given.items():
            # Another alternative would displace the chosen one, as protobuf holds only one.
            if value is None or name not in plan or (name in alternatives and name != chosen):
                continue
            outer, own, convert = plan[name]
            try:
                value = convert(value)
            except BadShape as error:
                raise BadShape(f"{name}.{error}") from None
            except (ValueError, OverflowError) as error:
                raise BadShape(f"{name}: {error}".rstrip(".")) from None
            holder = fields.setdefault(outer, {}) if outer else fields
            if own:
                holder[own] = value
            else:
                holder.update(value)
        return fields

    return read


def cases(slots: Twin) -> dict[str, str]:
    """For each alternative, in the order of Thrift's enum, its name there and its slot's."""
    fields = ((slot.name, slot.path[0]) for slot in slots if slot.path)
    return {
        re.sub("(Event|Decision)Attributes$", "", field.message_type.name): name
        for name, field in fields
        if field.containing_oneof
    }


def bits(field: Any, note: str) -> int:
    """Of the integer that stands for a number, an enum, a duration or a time."""
    is_wide = note == "wide" or field.type == Field.TYPE_INT64 or kind_of(field) == "Timestamp"
    return 64 if is_wide else 32


def expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:  # Not `isinstance`, to which a boolean is an integer.
        raise ValueError(f"expected {_JSON_KINDS[kinds[0]]}, found {_JSON_KINDS[type(value)]}")
    return value


def _cases(slots: Twin, form: Form) -> dict[Any, str]:
    return cases(slots) if form.is_json else dict(enumerate(cases(slots).values()))


def _values(slots: Twin, form: Form) -> Callable[[Any], dict[str, Any]]:
    """It visits only the fields that are set, which are 4 or so of an event's 46."""
    zeros: dict[str, Any] = {}
    plan: dict[Any, tuple[str | None, Convert | None]] = {}
    parts, groups, tag = defaultdict(list), [], ""
    for slot in slots:
        if slot.note == "case":
            tag = slot.name
        elif not slot.path:
            groups.append((slot.name, writer(slot.group, form)))
        elif len(slot.path) > 1 or slot.group:
            parts[slot.path[0]].append(replace(slot, path=slot.path[1:]))
        else:
            (field,) = slot.path
            plan[field] = slot.name, _writing(field, slot.note, form)
            if (zero := _zero(field, form)) is not None:
                zeros[slot.name] = zero
    plan |= {part: (None, _values(tuple(inner), form)) for part, inner in parts.items()}
    tags = {name: case for case, name in _cases(slots, form).items()} if tag else {}

    def values(message: Any) -> dict[str, Any]:
        found = zeros.copy()
        for field, value in message.ListFields():
            if (step := plan.get(field)) is None:
                continue
            name, convert = step
            if convert is not None:
                value = convert(value)
            if name is None:
                found |= value
            else:
                found[name] = value
                if name in tags:
                    found[tag] = tags[name]
        for name, write in groups:
            found[name] = write(message)
        return found

    return values


def _zero(field: Any, form: Form) -> Any:
    if field.is_repeated:  # Java's client takes the size of lists without looking for null.
        return None if form.is_json else {} if map_value(field) else ()
    is_absent = field.has_presence or field.enum_type or field.type == Field.TYPE_BYTES
    return None if is_absent else field.default_value


def _writing(field: Any, note: str, form: Form) -> Convert | None:
    """None where the value stays as it is."""
    if entry := map_value(field):
        each = _plain(entry, note, form) or _same
        return lambda values: {key: each(values[key]) for key in sorted(values)}
    if field.is_repeated:
        each = _plain(field, note, form) or _same
        return lambda values: list(map(each, values))
    return _plain(field, note, form)


def _plain(field: Any, note: str, form: Form) -> Convert | None:
    width, unit = bits(field, note), _DAY if note == "days" else 1
    match kind_of(field) or field.type:
        case "Payload":
            return lambda payload: payload.data
        case "Duration":  # Rounded up, as zero would mean that there is no timeout.
            return lambda span: _clamped(-((-span.seconds - (span.nanos > 0)) // unit), width)
        case "Timestamp":
            return lambda time: _clamped(time.seconds * _NANOS + time.nanos, width)
        case str():
            return writer(twin(field.message_type), form)
        case Field.TYPE_ENUM:
            return (_enum_names if form.is_json else _enum_numbers)(field.enum_type).get
        case Field.TYPE_DOUBLE if form.is_json:
            return lambda value: min(value, sys.float_info.max)
        case _:
            return None


def _reading(slot: Slot, form: Form) -> tuple[str, str, Convert]:
    """The part that holds the value, the value's field in it, and how to convert it."""
    if slot.group:
        return slot.path[0].name if slot.path else "", "", reader(slot.group, form)
    *outer, field = slot.path
    entry, text = map_value(field), form.text
    each = _proto(entry or field, slot.note, form)

    def mapped(values: Any) -> Any:
        return {text(key): each(value) for key, value in expect(values, dict).items()}

    def listed(values: Any) -> Any:
        return list(map(each, expect(values, list)))

    convert = mapped if entry else listed if field.is_repeated else each
    return outer[0].name if outer else "", field.name, convert


def _proto(field: Any, note: str, form: Form) -> Convert:
    width, unit, binary = bits(field, note), _DAY if note == "days" else 1, form.binary
    match kind_of(field) or field.type:
        case "Payload":  # In a map, Go writes an entry without bytes as null.
            return lambda value: {"data": b"" if value is None else binary(value)}
        case "Duration":
            return lambda value: {"seconds": _integer(value, width) * unit}
        case "Timestamp":
            return _any_time if field.name == "first_scheduled_time" else _time
        case str():
            return reader(twin(field.message_type), form)
        case Field.TYPE_ENUM:
            return _enum_reader(field.enum_type)
        case Field.TYPE_BYTES:
            return binary
        case Field.TYPE_STRING:
            return form.text
        case Field.TYPE_BOOL:
            return lambda value: expect(value, bool)
        case Field.TYPE_DOUBLE:
            return lambda value: float(expect(value, float, int))
        case _:
            return functools.partial(_integer, width=bits(field, ""))


def _same(value: Any) -> Any:
    return value


def _clamped(value: int, width: int) -> int:
    limit = 1 << width - 1
    return value if -limit <= value < limit else -limit if value < 0 else limit - 1


def _integer(value: Any, width: int) -> Any:
    if _clamped(expect(value, int), width) != value:
        raise ValueError(f"the number does not fit in {width} bits")
    return value


def _time(value: Any) -> Any:
    seconds, nanos = divmod(_integer(value, 64), _NANOS)
    return {"seconds": seconds, "nanos": nanos}


def _any_time(value: Any) -> Any:
    """The CLI's `firstScheduleTimeNano` is in RFC 3339."""
    if type(value) is not str:
        return _time(value)
    time = Timestamp()
    time.FromJsonString(value)
    return time


def _enum_names(enum: Any) -> dict[int, str]:
    """Protobuf's zero, `<PREFIX>_INVALID`, is an absent field in Thrift."""
    prefix = enum.values_by_number[0].name.removesuffix("INVALID")
    names = {value.number: value.name.removeprefix(prefix) for value in enum.values if value.number}
    if enum.name in _CAMEL_CASE_ENUMS:
        return {number: name.title().replace("_", "") for number, name in names.items()}
    return {number: _ENUM_SPELLINGS.get(name, name) for number, name in names.items()}


def _enum_numbers(enum: Any) -> dict[int, int]:
    lowest = int(enum.name not in _SAME_NUMBERS)
    return {number: number - lowest for number in enum.values_by_number if number >= lowest}


def _enum_reader(enum: Any) -> Convert:
    """The CLI writes `Timeout` and `..._I_D`, and a cron overlap policy as its Thrift number."""
    known: dict[str | int, int] = {theirs: ours for ours, theirs in _enum_numbers(enum).items()}
    known |= {name.replace("_", "").upper(): ours for ours, name in _enum_names(enum).items()}

    def read(value: Any) -> int:
        wanted = value if type(expect(value, str, int)) is int else value.replace("_", "").upper()
        if wanted not in known:
            raise ValueError(f"{value!r:.80} is not a {enum.name}")
        return known[wanted]

    return read
