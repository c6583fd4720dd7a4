"""Protobuf messages from annotated classes, so that one declaration serves protobuf and mypy.

A module declares `Record` and `Choice` classes, and ends with `realize(globals())`, which puts
protobuf's own classes in their place. Nothing of this module is involved after that.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform, get_args

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.internal.containers import (
    MessageMap,
    RepeatedCompositeFieldContainer,
    RepeatedScalarFieldContainer,
    ScalarMap,
)
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message

# Not Cadence's package: a process may import Cadence's client too, and a name can be taken once.
_PACKAGE = "tenuto.cadence"

type int32 = int
type int64 = int


class _Place(NamedTuple):
    number: int
    oneof: str | None
    json_name: str | None


def at(number: int, oneof: str | None = None, json_name: str | None = None) -> Any:
    """A field's number, its group of alternatives, and its name in JSON if that is unusual."""
    return _Place(number, oneof, json_name)


class _Field[Read, Given]:
    """To a type checker, a field that a constructor takes in more forms than it is read in."""

    if TYPE_CHECKING:

        def __get__(self, record: object, kind: type) -> Read: ...
        def __set__(self, record: object, value: Given | None) -> None: ...


class Part[M](_Field[M, M | Mapping[str, Any]]):
    """A message within a message."""


class Parts[M: Message](
    _Field[RepeatedCompositeFieldContainer[M], Iterable[M | Mapping[str, Any]]]
):
    """A list of messages."""


class Values[V: (str, int)](_Field[RepeatedScalarFieldContainer[V], Iterable[V]]):
    """A list of scalars."""


class Map[K: (str, int), V](_Field[ScalarMap[K, Any], Mapping[K, V]]):
    """A map of scalars."""


class PartMap[K: (str, int), M: Message](
    _Field[MessageMap[K, M], Mapping[K, M | Mapping[str, Any]]]
):
    """A map of messages."""


@dataclass_transform(eq_default=False, kw_only_default=True)
class Record(Message):
    """A message. Each field is annotated, and is given its number with `at`."""


class Choice(int):
    """An enum. Its values are the instances that its module names."""

    if TYPE_CHECKING:
        DESCRIPTOR: ClassVar[EnumDescriptor]

        @classmethod
        def Name(cls, number: int) -> str: ...
        @classmethod
        def Value(cls, name: str) -> Any: ...


_Proto = descriptor_pb2.FieldDescriptorProto
_SCALARS: dict[Any, Any] = {
    str: _Proto.TYPE_STRING,
    bytes: _Proto.TYPE_BYTES,
    bool: _Proto.TYPE_BOOL,
    float: _Proto.TYPE_DOUBLE,
    int32: _Proto.TYPE_INT32,
    int64: _Proto.TYPE_INT64,
}


class _File:
    """The description of one module, as protobuf takes it."""

    def __init__(self, module: str) -> None:
        self.proto = descriptor_pb2.FileDescriptorProto(
            name=module, package=_PACKAGE, syntax="proto3"
        )

    def add_record(self, record: type[Record]) -> None:
        message = self.proto.message_type.add(name=record.__name__)
        oneofs: dict[str, int] = {}
        for name, kind in record.__annotations__.items():
            number, oneof, json_name = getattr(record, name)
            field = self._add_field(message, name, number, kind)
            if json_name:
                field.json_name = json_name
            if oneof:
                field.oneof_index = oneofs.setdefault(oneof, len(oneofs))
        for oneof in oneofs:
            message.oneof_decl.add(name=oneof)

    def _add_field(
        self, message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: Any
    ) -> _Proto:
        holder = getattr(kind, "__origin__", kind)
        repeated = holder in (Parts, Values, Map, PartMap)
        label = _Proto.LABEL_REPEATED if repeated else _Proto.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        *key, kind = get_args(kind) or [kind]
        if key:
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
            entry.options.map_entry = True
            self._add_field(entry, "key", 1, *key)
            self._add_field(entry, "value", 2, kind)
            field.type_name = entry.name
        elif kind in _SCALARS:
            field.type = _SCALARS[kind]
        elif elsewhere := getattr(kind, "DESCRIPTOR", None):
            field.type_name = f".{elsewhere.full_name}"
            if elsewhere.file.name not in self.proto.dependency:
                self.proto.dependency.append(elsewhere.file.name)
        else:
            field.type_name = kind.__name__
        return field

    def add_service(self, name: str) -> None:
        """Its calls are the file's pairs of `XRequest` and `XResponse`."""
        service = self.proto.service.add(name=name)
        for message in self.proto.message_type:
            if (call := message.name.removesuffix("Request")) != message.name:
                service.method.add(
                    name=call, input_type=message.name, output_type=f"{call}Response"
                )


def realize(names: dict[str, Any], service: str | None = None) -> None:
    """Replace the declarations among a module's `names` with protobuf's classes and values."""
    file = _File(names["__name__"])
    choices: dict[type, descriptor_pb2.EnumDescriptorProto] = {}
    for name, value in names.items():
        if isinstance(value, Choice):
            choices[type(value)].value.add(name=name, number=value)
            names[name] = int(value)
        elif isinstance(value, type) and value.__base__ is Choice:
            choices[value] = file.proto.enum_type.add(name=name)
        elif isinstance(value, type) and value.__base__ is Record:
            file.add_record(value)
    if service:
        file.add_service(service)
    built = descriptor_pool.Default().AddSerializedFile(file.proto.SerializeToString())
    for name, message in built.message_types_by_name.items():
        names[name] = kind = message_factory.GetMessageClass(message)
        kind.__module__ = built.name
    for name, enum in built.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
