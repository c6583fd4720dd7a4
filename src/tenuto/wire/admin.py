"""The few messages of `uber.cadence.admin.v1` that we serve. Cadence's Python client has none.

Only the fields that we read or write are declared, under their numbers. An enum is an integer.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tenuto.wire.methods import Method, codec

_PACKAGE = "uber.cadence.admin.v1"

# For each message its fields: (number, name, type). "T[]" is a list, and "{T}" a map from strings.
_MESSAGES: dict[str, list[tuple[int, str, str]]] = {
    "AddSearchAttributeRequest": [(1, "search_attribute", "{int32}")],
    "AddSearchAttributeResponse": [],
    "DescribeClusterRequest": [],
    "DescribeClusterResponse": [
        (1, "supported_client_versions", "ClientVersions"),
        (3, "persistence_info", "{PersistenceInfo}"),
    ],
    "ClientVersions": [(1, "go_sdk", "string"), (2, "java_sdk", "string")],
    "PersistenceInfo": [
        (1, "backend", "string"),
        (2, "settings", "PersistenceSetting[]"),
        (3, "features", "PersistenceFeature[]"),
    ],
    "PersistenceSetting": [(1, "key", "string"), (2, "value", "string")],
    "PersistenceFeature": [(1, "key", "string"), (2, "enabled", "bool")],
}

_Field = descriptor_pb2.FieldDescriptorProto


def _declare(message: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    repeated = kind.endswith(("[]", "}"))
    if kind.startswith("{"):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _declare(entry, 1, "key", "string")
        _declare(entry, 2, "value", kind.strip("{}"))
        kind = f"{message.name}.{entry.name}"
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{kind.removesuffix('[]')}"


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="admin.proto", package=_PACKAGE, syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields:
            _declare(message, *field)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = {name.rpartition(".")[2]: kind for name, kind in _build().items()}

AddSearchAttributeRequest = _CLASSES["AddSearchAttributeRequest"]
AddSearchAttributeResponse = _CLASSES["AddSearchAttributeResponse"]
DescribeClusterResponse = _CLASSES["DescribeClusterResponse"]


def _method(name: str) -> Method[Any, Any]:
    request, response = (codec(_CLASSES[name + part]) for part in ("Request", "Response"))
    return Method(f"/{_PACKAGE}.AdminAPI/{name}", request, response)


ADD_SEARCH_ATTRIBUTE = _method("AddSearchAttribute")
DESCRIBE_CLUSTER = _method("DescribeCluster")
