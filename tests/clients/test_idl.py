"""Our Thrift numbers against Cadence's IDL, which its Go client brings along."""

import difflib
import re
import subprocess
from pathlib import Path

import pytest
from thrift.Thrift import TType

from tenuto.wire import errors, pb
from tenuto.wire.thrift import calls, shape
from tenuto.wire.thrift.tables import map_value, twin

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]

CODES = {"bool": TType.BOOL, "double": TType.DOUBLE, "i32": TType.I32, "i64": TType.I64}
CODES |= {"string": TType.STRING, "binary": TType.STRING}
FIELD = re.compile(r"(\d+):\s*(optional|required)?\s*((?:map|list)<.*>|\w+)\s+(\w+)")
# What some messages lack in protobuf too, or this server never sends.
IGNORED = {
    *("emitMetric", "jitterCoefficient", "skipDestinationClusterCheck", "rawHistory"),
    *("membershipInfo", "securityToken", "isolationgroups", "AsyncWorkflowConfiguration"),
}
UNSENT = {"ClientVersionNotSupportedError"}
UNLIKE = {"uuid": "id", "execution": "workflowExecution", "queryResult": "answer"}
UNLIKE |= {"activeClustersByRegion": "regionToCluster"}


class Idl:
    def __init__(self, folder):
        files = ("health", "admin", "shared", "cadence")
        text = "".join((folder / f"thrift/{name}.thrift").read_text() for name in files)
        text = re.sub(r"(?s:/\*.*?\*/)|//.*|\((js|rpc)\.[^)]*\)|shared\.", "", text)
        blocks = re.findall(r"(struct|exception|enum|service)\s+(\w+)\s*\{(.*?)\}", text, re.S)
        self.enums = {n: re.findall(r"\w+", body) for kind, n, body in blocks if kind == "enum"}
        self.structs = {n: FIELD.findall(body) for kind, n, body in blocks if kind != "enum"}
        call = re.compile(r"(\w+)\s+(\w+)\s*\(([^)]*)\)\s*(?:throws\s*\(([^)]*)\))?")
        self.calls = {
            f"{service}::{name}": (FIELD.findall(taken), result, FIELD.findall(thrown))
            for kind, service, body in blocks
            if kind == "service"
            for result, name, taken, thrown in call.findall(body)
        }

    def check(self, name, code, arguments):
        """That a type of ours is the one that they name."""
        outer, _, inner = name.removesuffix(">").partition("<")
        if outer == "map":
            assert (code, arguments[0]) == (TType.MAP, TType.STRING)
            self.check(inner.partition(",")[2].strip(), *arguments[2:4])
        elif outer == "list":
            assert code == TType.LIST
            self.check(inner, *arguments[:2])
        elif name in self.structs:
            assert code == TType.STRUCT
            self.check_struct(name, {each[0]: each[1:4] for each in arguments[1] if each})
        else:
            assert code == (TType.I32 if name in self.enums else CODES[name]), name

    def check_struct(self, name, ours):
        theirs = {
            int(number): (kind, field)
            for number, _, kind, field in self.structs[name]
            if int(number) in ours or not (field in IGNORED or "Semaphore" in kind)
        }
        assert ours.keys() == theirs.keys(), name
        names = {plain(each[1]): number for number, each in ours.items()}
        for number, (kind, field) in theirs.items():
            self.check(kind, ours[number][0], ours[number][2])
            word = plain(field if plain(field) in names else UNLIKE.get(field, field))
            alike = [each for each, at in names.items() if ours[at][0] == ours[number][0]]
            (nearest,) = difflib.get_close_matches(word, alike, 1, cutoff=0)
            assert names[nearest] == number, f"{name}.{field}"


def plain(name):
    return name.replace("_", "").lower()


@pytest.fixture(scope="module")
def idl():
    module, here = "github.com/uber/cadence-idl", Path(__file__).parent / "go"
    subprocess.run(["go", "mod", "download", module], cwd=here, check=True)
    folder = subprocess.check_output(["go", "list", "-m", "-f", "{{.Dir}}", module], cwd=here)
    return Idl(Path(folder.decode().strip()))


def test_every_call_has_their_numbers_and_types(idl):
    assert {name for name in idl.calls if name.startswith("Workflow")} <= set(calls.names())
    for name in calls.names():
        call, (taken, result, thrown) = calls.named(name), idl.calls[name]
        for number, _, kind, _ in taken:
            idl.check(kind, *call.arguments.arguments[1][int(number)][1:4:2])
        theirs = {int(number): kind for number, _, kind, _ in thrown if kind not in UNSENT}
        theirs |= {} if result == "void" else {0: result}
        ours = {each[0]: each[1:4] for each in call.result.arguments[1] if each}
        assert ours.keys() == theirs.keys(), name
        for number, kind in theirs.items():
            code, error, arguments = ours[number]
            idl.check(kind, code, arguments)
            if number and (detail := getattr(errors, error).detail_type):
                assert detail.DESCRIPTOR.name == kind
            elif number:
                assert kind.startswith(error)


def enums(descriptor):
    for field in (map_value(field) or field for field in descriptor.fields):
        if field.enum_type:
            yield field.enum_type
        elif field.message_type:
            yield from enums(field.message_type)


def test_every_enum_has_their_numbers(idl):
    made = [calls.named(name) for name in calls.names()]
    kinds = [kind for call in made for kind in (call.request_type, call.response_type)]
    for enum in {enum for kind in kinds for enum in enums(kind.DESCRIPTOR)}:
        theirs = idl.enums[{"EventFilterType": "HistoryEventFilterType"}.get(enum.name, enum.name)]
        numbers = shape._enum_numbers(enum)
        ours = [plain(enum.values_by_number[n].name) for n in sorted(numbers, key=numbers.get)]
        assert sorted(numbers.values()) == list(range(len(ours)))
        assert len(ours) == len(theirs) + (enum.name == "EncodingType")  # It has PROTO3 too.
        assert all(map(str.endswith, ours, map(plain, theirs), strict=False)), enum.name
    for message, name in ((pb.HistoryEvent, "EventType"), (pb.Decision, "DecisionType")):
        ours = list(shape.cases(twin(message.DESCRIPTOR)))
        assert ours == idl.enums[name][: len(ours)]
