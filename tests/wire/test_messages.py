"""Our declarations of Cadence's messages, held to those that its Python client was built with."""

import importlib
import pkgutil

import cadence.api.v1
import pytest

from tenuto.wire import pb

FILES = [
    importlib.import_module(f"cadence.api.v1.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(cadence.api.v1.__path__)
    if module.name.endswith("_pb2")
]


def form(field):
    kind = field.message_type or field.enum_type
    is_map = field.message_type and kind.GetOptions().map_entry
    return (
        (field.name, field.json_name, field.number, field.type),
        (field.is_repeated, field.has_presence),
        field.containing_oneof and field.containing_oneof.name,
        [form(part) for part in kind.fields] if is_map else kind and kind.name,
    )


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_each_message_and_enum_is_declared_as_cadence_has_it(file):
    outer = list(file.message_types_by_name.values())
    inner = [kind for each in outer for kind in each.nested_types]
    for theirs in outer + [kind for kind in inner if not kind.GetOptions().map_entry]:
        ours = getattr(pb, theirs.name).DESCRIPTOR
        assert list(map(form, ours.fields)) == list(map(form, theirs.fields))
    for name, theirs in file.enum_types_by_name.items():
        values = {value.name: value.number for value in theirs.values}
        assert dict(getattr(pb, name).items()) == values
        assert {name: getattr(pb, name) for name in values} == values
    assert outer and file.package == pb.PACKAGE
