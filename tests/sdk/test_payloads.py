from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest
from cadence.data_converter import DefaultDataConverter
from hypothesis import given
from hypothesis import strategies as st

from tenuto.sdk import failures, payloads
from tenuto.sdk.payloads import PayloadError, Shape
from tenuto.wire import pb


@dataclass
class Line:
    price: Decimal
    at: datetime
    blob: bytes


class Customer(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")


def order(lines: list[Line], customer: Customer, note: str = "none", *, rush: bool = False): ...


def anything(a, b, c): ...


ORDER, ANYTHING = Shape(order, is_method=False), Shape(anything, is_method=False)

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def test_values_follow_their_annotations():
    lines = [Line(Decimal("0.10"), datetime(2030, 1, 1, tzinfo=UTC), b"\0\xff")]
    data = ORDER.encode_arguments((lines,), {"customer": Customer(Name="é"), "rush": True})
    assert ORDER.decode_arguments(data) == ([lines, Customer(Name="é"), "none"], {"rush": True})


def test_an_object_is_any_json():
    assert payloads.decode(b'{"a": [1], "b": null}', dict[str, object], "x") == {
        "a": [1],
        "b": None,
    }


@given(st.tuples(JSON, JSON, JSON))
def test_cadences_python_client_reads_our_arguments_and_we_read_its(values):
    theirs = DefaultDataConverter()
    data = ANYTHING.encode_arguments(values, {})
    assert theirs.from_data(pb.Payload(data=data), [None] * 3) == list(values)
    assert ANYTHING.decode_arguments(theirs.to_data(list(values)).data) == (list(values), {})


@pytest.mark.parametrize(
    "data", [b'[]\n{"Name":"a"}\n', b' []\r\n\t{ "Name" : "a" } "none" false 9']
)
def test_go_style_spacing_defaults_and_extra_values(data):
    assert ORDER.decode_arguments(data) == ([[], Customer(Name="a"), "none"], {"rush": False})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"[]", "'customer' of order is missing"),
        (b'[{"price": true}] {}', r"'lines'.*\$\[0\].price"),
        (b"[] {}", "'customer'"),
        (b"[" * 100_000, "lines"),
        (b"\xff", "lines"),
    ],
    ids=["missing", "type", "model", "nesting", "bytes"],
)
def test_bad_input_names_the_argument(data, cause):
    with pytest.raises(PayloadError, match=cause):
        ORDER.decode_arguments(data)


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_a_number_that_json_lacks_is_refused_instead_of_becoming_null(number):
    with pytest.raises(PayloadError, match="JSON has no"):
        ANYTHING.encode_arguments((None, {"a": [Line(number, None, b"")]}, 0), {})


def test_any_exception_can_be_reported_and_any_report_read():
    wire = failures.to_wire(failures.Failure("bad \udcff name", details=object()), final=False)
    report = failures.Report.parse(wire.reason, wire.details)
    assert report.message == r"bad \udcff name" and report.details.startswith("<object")
    assert failures.Report.parse("cadenceInternal:Generic", b"plain text").message == "plain text"


def test_javas_arguments_and_failures_are_read():
    def transfer(source: str, cents: int) -> None: ...

    shape = Shape(transfer, is_method=False)
    assert shape.decode_arguments(b'["a",5]') == (["a", 5], {})
    assert shape.decode_arguments(b'\x00["a",5]') == (["a", 5], {})
    thrown = b'{"detailMessage":"no","stackTrace":"at A.b()","class":"java.io.IOException"}'
    report = failures.Report.parse("java.io.IOException", thrown)
    assert (report.type, report.message, report.stack) == ("java.io.IOException", "no", "at A.b()")


def test_a_chain_of_causes_is_cut_even_if_it_is_a_circle():
    first, second = ValueError("first"), KeyError("second")
    first.__cause__, second.__cause__ = second, first
    report, depth = failures.Report.of(first), 0
    while report := report.cause:
        depth += 1
    assert depth == 10
