"""The mapping between protobuf and Thrift. `tests/clients` holds its numbers to Cadence's IDL."""

import itertools
import sys

import pytest

from support.samples import full
from support.tchannel import Thrown, arguments, named, outcome, struct
from tenuto.api.routes import ROUTES
from tenuto.wire import errors, limits, pb
from tenuto.wire.thrift import binary, calls, shape
from tenuto.wire.thrift.tables import kind_of, map_value, rows, twin

CALLS = [calls.named(name) for name in calls.names()]
ROOTS = [kind for call in CALLS for kind in (call.request_type, call.response_type)]
ROOTS += [kind.detail_type for kind in errors.ApiError.__subclasses__() if kind.detail_type]


def leaves(slots, outer=()):
    for slot in slots:
        if slot.group:
            yield from leaves(slot.group, outer + slot.path)
        elif slot.path:
            yield outer + slot.path, slot


def messages(descriptors):
    """These, and all that their twins hold."""
    for descriptor in descriptors:
        yield descriptor
        ends = (map_value(path[-1]) or path[-1] for path, _ in leaves(twin(descriptor)))
        plain = (None, "Payload", "Duration", "Timestamp")
        yield from messages(end.message_type for end in ends if kind_of(end) not in plain)


MESSAGES = {each.name: each for each in messages(kind.DESCRIPTOR for kind in ROOTS) if each.fields}


def left_out(descriptor):
    return [word[1:] for word in rows("twins")[descriptor.name] if word.startswith("-")]


def test_each_of_cadences_routes_has_a_thrift_call():
    assert sorted(call.path for call in CALLS) == sorted(p for p in ROUTES if "uber.cadence" in p)


def test_the_table_has_no_row_that_nothing_uses():
    assert rows("twins").keys() == MESSAGES.keys()


def test_no_field_is_left_unmapped_or_is_mapped_twice():
    for descriptor in MESSAGES.values():
        slots = twin(descriptor)
        listed = [".".join(f.name for f in path) for path, _ in leaves(slots)]
        listed += left_out(descriptor)
        wanted = []
        for field in descriptor.fields:
            if any(name.startswith(f"{field.name}.") for name in listed):
                wanted += [f"{field.name}.{inner.name}" for inner in field.message_type.fields]
            else:
                wanted.append(field.name)
        assert sorted(listed) == sorted(wanted), descriptor.name
        assert len({s.name for s in slots}) == len({s.number for s in slots}) == len(slots)


def cut(message):
    """Clear what the binary protocol does not carry."""
    if (descriptor := message.DESCRIPTOR).name in MESSAGES:
        exported = [".".join(f.name for f in s.path) for s in twin(descriptor) if not s.number]
        for *outer, name in (dotted.split(".") for dotted in left_out(descriptor) + exported):
            (getattr(message, outer[0]) if outer else message).ClearField(name)
    for field, value in message.ListFields():
        if (map_value(field) or field).message_type:
            held = value.values() if map_value(field) else value if field.is_repeated else [value]
            for each in held:
                cut(each)
    return message


@pytest.mark.parametrize("kind", ROOTS, ids=lambda kind: kind.DESCRIPTOR.name)
def test_every_field_crosses_the_binary_protocol(kind):
    slots = twin(kind.DESCRIPTOR)
    for turn in range(len(pb.HistoryEvent.DESCRIPTOR.fields)):
        message = kind(**full(kind.DESCRIPTOR, itertools.count(1), turn))
        found = binary.decode(binary.struct_of(slots), binary.encode(struct(message)))
        assert kind(**shape.reader(slots, binary.FORM)(found)) == cut(message)


def without_native_part(monkeypatch):
    """As where the library was installed with no wheel and no compiler."""
    monkeypatch.delattr("thrift.protocol.fastbinary", raising=False)
    monkeypatch.setitem(sys.modules, "thrift.protocol.fastbinary", None)


def test_without_its_native_part_the_library_gives_the_same(monkeypatch):
    kind = pb.PollForDecisionTaskResponse
    value = struct(kind(**full(kind.DESCRIPTOR, itertools.count(1), 0)))
    data = binary.encode(value)
    without_native_part(monkeypatch)
    assert binary.encode(value) == data
    assert binary.encode(binary.decode(binary.struct_of(twin(kind.DESCRIPTOR)), data)) == data


def written(fields):
    """A struct by hand: each value is bytes, an i32, a struct or a list of structs."""

    def member(number, value):
        match value:
            case bytes():
                code, body = 11, len(value).to_bytes(4) + value
            case int():
                code, body = 8, value.to_bytes(4)
            case dict():
                code, body = 12, written(value)
            case _:
                code, body = 15, b"\x0c" + len(value).to_bytes(4) + b"".join(map(written, value))
        return bytes([code]) + number.to_bytes(2) + body

    return b"".join(itertools.starmap(member, fields.items())) + b"\0"


def request(name, fields):
    return calls.named(named(name)).request(written({1: fields}))


def test_an_update_of_a_domain_changes_what_it_mentions():
    found = request("UpdateDomain", {10: b"shop", 20: {10: b""}, 30: {10: 3}, 50: b"token"})
    assert found == pb.UpdateDomainRequest(
        name="shop",
        security_token="token",
        workflow_execution_retention_period={"seconds": 3 * 86_400},
        update_mask={"paths": ["description", "workflow_execution_retention_period"]},
    )


def test_a_decision_is_what_its_type_says_and_unknown_fields_are_skipped():
    both = {30: {10: b"result"}, 50: {10: b"timer"}, 999: [{1: 1}]}
    found = request("RespondDecisionTaskCompleted", {20: [both | {10: n} for n in (3, 5, 0, 99)]})
    assert list(found.decisions) == [
        pb.Decision(
            complete_workflow_execution_decision_attributes={"result": {"data": b"result"}}
        ),
        pb.Decision(cancel_timer_decision_attributes={"timer_id": "timer"}),
        *[pb.Decision()] * 2,
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "ends too soon"),
        (arguments("StartWorkflowExecution", domain="shop")[:-3], "ends too soon"),
        (written({1: {40: {10: b"\xff"}}}), r"taskList\.name: .*utf-8"),
        (written({1: {100: 4}}), "4 is not a WorkflowIdReusePolicy"),
        (b"\x0c\0\1\x0c\0\x78\x0f\0\x32\x0b\x7f\xff\xff\xff", "exceeded"),
        pytest.param(b"\x0c\0\2" * 100_000, "depth", id="deep"),
    ],
)
@pytest.mark.parametrize("is_native", [True, False])
def test_a_malformed_request_is_named(data, cause, is_native, monkeypatch):
    if not is_native:
        without_native_part(monkeypatch)
    with pytest.raises(errors.BadRequest, match=f"^The request is malformed: .*{cause}"):
        calls.named(named("StartWorkflowExecution")).request(data)


@pytest.mark.parametrize("is_native", [True, False])
def test_a_request_has_only_so_many_structs_and_texts(is_native, monkeypatch):
    if not is_native:
        without_native_part(monkeypatch)
    monkeypatch.setattr(limits, "THRIFT_VALUES", 100)
    name = "RespondDecisionTaskCompleted"
    read = calls.named(named(name)).request
    marker = {"header": {"fields": {str(n): {} for n in range(100)}}}
    for decisions in ([{}] * 100, [{"record_marker_decision_attributes": marker}]):
        with pytest.raises(errors.BadRequest, match="more than 100 structs and texts"):
            read(arguments(name, decisions=decisions))
    assert len(read(arguments(name, decisions=[{}] * 90)).decisions) == 90


def thrown(name, error):
    if (data := calls.named(named(name)).failure(error)) is None:
        return None
    with pytest.raises(Thrown) as caught:
        outcome(name, data)
    assert caught.value.fields.pop("message") == str(error).encode()
    return caught.value.kind, caught.value.fields


def test_an_error_is_the_nearest_exception_that_its_call_declares():
    standby, closed = errors.not_active("shop", "b", "a"), errors.AlreadyCompleted("closed")
    # Go refuses an exception without its required lists.
    nowhere = {"currentCluster": b"", "activeCluster": b"", "activeClusters": []}
    assert thrown("SignalWorkflowExecution", standby) == (
        "DomainNotActive",
        nowhere | {"domain": b"shop", "currentCluster": b"b", "activeCluster": b"a"},
    )
    assert thrown("SignalWorkflowExecution", closed) == ("AlreadyCompleted", {})
    assert thrown("QueryWorkflow", closed) == ("NotFound", nowhere)
    assert thrown("QueryWorkflow", standby) == ("BadRequest", {})
    assert thrown("QueryWorkflow", errors.Unavailable("down")) is None
    assert thrown("QueryWorkflow", errors.Internal("bug")) is None
    assert thrown("GetClusterInfo", errors.Internal("bug")) == ("Internal", {})
