"""Thrift's binary protocol. Only this module knows that it comes from Apache's library."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor as Field
from thrift.protocol.TBase import TBase
from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

from tenuto.wire import limits
from tenuto.wire.thrift import shape
from tenuto.wire.thrift.tables import Slot, kind_of, map_value, twin


class Kind(NamedTuple):
    """A Thrift type, in the library's terms."""

    code: int
    arguments: Any = None


class Member(NamedTuple):
    number: int
    name: str
    kind: Kind


# Text too is read as bytes, since the library would replace what is not UTF-8 and say nothing.
BYTES = Kind(TType.STRING, "BINARY")
_SCALARS = {Field.TYPE_BOOL: Kind(TType.BOOL), Field.TYPE_DOUBLE: Kind(TType.DOUBLE)}
_SCALARS |= {Field.TYPE_STRING: BYTES, Field.TYPE_BYTES: BYTES}
# The native decoder reports bad input with whichever of these comes to hand.
_MALFORMED = (TException, EOFError, OverflowError, SystemError, TypeError, ValueError)
_UNLIMITED = itertools.repeat(True)
_allowance: ContextVar[Iterator[bool]] = ContextVar("allowance", default=_UNLIMITED)


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """Each struct and text costs microseconds to read, though it may take only one byte."""
    token = _allowance.set(itertools.repeat(True, limits.THRIFT_VALUES))
    try:
        yield
    finally:
        _allowance.reset(token)


def _count(_: object = None) -> None:
    if not next(_allowance.get(), False):
        raise ValueError(f"it has more than {limits.THRIFT_VALUES} structs and texts")


def _text(data: bytes) -> str:
    _count()
    return data.decode()


class _Struct(TBase):  # type: ignore[misc]
    __init__ = _count


class _Protocol(TBinaryProtocolAccelerated):  # type: ignore[misc]
    def writeBinary(self, value: bytes | str) -> None:
        """For where the library lacks its native part, which takes either."""
        super().writeBinary(value.encode() if isinstance(value, str) else value)


def struct(members: Iterable[Member]) -> Kind:
    by_number = {each.number: each for each in members}
    spec = tuple(
        (number, each.kind.code, each.name, each.kind.arguments, None)
        if (each := by_number.get(number))
        else None
        for number in range(max(by_number, default=-1) + 1)
    )
    absent = dict.fromkeys(each.name for each in by_number.values())
    return Kind(TType.STRUCT, [type("Struct", (_Struct,), absent | {"thrift_spec": spec}), spec])


def members(slots: shape.Twin) -> list[Member]:
    return [Member(slot.number, slot.name, _kind(slot)) for slot in slots if slot.number]


@functools.cache
def struct_of(slots: shape.Twin) -> Kind:
    return struct(members(slots))


def packer(kind: Kind) -> Callable[[dict[str, Any]], Any]:
    new = kind.arguments[0]

    def pack(values: dict[str, Any]) -> Any:
        made = object.__new__(new)
        made.__dict__ = values
        return made

    return pack


FORM = shape.Form(lambda slots: packer(struct_of(slots)), vars, _text, bytes)


def encode(value: Any) -> bytes:
    buffer = TMemoryBuffer()
    value.write(_Protocol(buffer))
    data: bytes = buffer.getvalue()
    return data


def decode(kind: Kind, data: bytes) -> Any:
    """Raises `ValueError`."""
    value = kind.arguments[0]()
    protocol = _Protocol(
        TMemoryBuffer(data),
        string_length_limit=len(data),
        container_length_limit=min(len(data), limits.HISTORY_EVENTS),  # A list is allocated first.
    )
    try:
        value.read(protocol)
    except _MALFORMED as error:
        cause = error.__cause__ or error
        raise ValueError("it ends too soon" if isinstance(cause, EOFError) else cause) from None
    return value


def _kind(slot: Slot) -> Kind:
    if slot.group:
        return struct_of(slot.group)
    if slot.note == "case":
        return Kind(TType.I32)
    field = slot.path[-1]
    if entry := map_value(field):
        return Kind(TType.MAP, (*BYTES, *_single(entry, slot.note), False))
    each = _single(field, slot.note)
    return Kind(TType.LIST, (*each, False)) if field.is_repeated else each


def _single(field: Any, note: str) -> Kind:
    match kind_of(field):
        case "Payload":
            return BYTES
        case None | "Duration" | "Timestamp":
            integer = TType.I64 if shape.bits(field, note) == 64 else TType.I32
            return _SCALARS.get(field.type, Kind(integer))
        case _:
            return struct_of(twin(field.message_type))
