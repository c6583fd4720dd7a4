import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.env import DAY, MINUTE, SECOND
from tenuto.sdk.claims import envelope
from tenuto.sdk.failures import Failure, to_wire
from tenuto.views import events, failures, fields, payloads, runs, words
from tenuto.wire import attention, pb
from tenuto.wire.references import MARK


@pytest.mark.parametrize(
    ("data", "form", "text"),
    [
        (b"", "empty", ""),
        (b'{"a":[1,12345678901234567890123]}', "json", '{"a": [1, 12345678901234567890123]}'),
        (b'"go"\n2\n', "json", '"go", 2'),
        (b'\x00["java"]', "json", '["java"]'),
        ("naïve".encode(), "text", "naïve"),
        (b"\xff\x01", "bytes", "ff 01"),
        (envelope("zlib", 3) + zlib.compress(b"1 2"), "json", "1, 2"),
        (envelope("aes-gcm", "k1") + b"x", "encrypted", "Encrypted with the key k1"),
        (envelope("blob", "ab", 3 << 20, "store"), "offloaded", "3.0 MiB offloaded to a store: ab"),
        (envelope("rot13"), "unreadable", "Unreadable: it has the unknown envelope 'rot13'"),
    ],
)
def test_payload_forms(data, form, text):
    assert (payloads.show(data).form, payloads.line(data)) == (form, text)


@pytest.mark.parametrize(
    "data", [b"[" * 900 + b"]" * 900, envelope("zlib", 10**7) + zlib.compress(b"1" * 10**7)]
)
def test_long_payloads_are_cut(data):
    shown = payloads.show(data, 1000)
    assert shown.is_cut and len(shown.text) == 1000 and " " not in shown.text


@given(st.sampled_from([b"", MARK, envelope("zlib", 9), b'{"type":"', b'"']), st.binary())
def test_any_bytes_can_be_shown(head, tail):
    assert len(payloads.show(head + tail, 20).text) <= 20
    assert "\n" not in failures.read("cadenceInternal:Panic", head + tail).line()


def test_our_failures_keep_their_traceback_details_and_cause():
    try:
        raise Failure("declined", {"code": 51}) from KeyError("card")
    except Failure as error:
        sent = to_wire(error, final=True)
    problem = failures.read(sent.reason, sent.details)
    assert (problem.line(), problem.causes) == ("Failure: declined", ("KeyError: 'card'",))
    assert '"code": 51' in problem.details and "test_views.py" in problem.stack


@pytest.mark.parametrize(
    ("reason", "details", "line", "stack"),
    [
        ("cadenceInternal:Generic", b"no route", "Error: no route", ""),
        ("cadenceInternal:Panic", b'"nil map"\n"main.go:7"\n', "Panic: nil map", "main.go:7"),
        ("OutOfStock", b'"sku-1"\n', "OutOfStock: sku-1", ""),
        ("IOException", b'{"detailMessage":"eof","stackTrace":"A#b"}', "IOException: eof", "A#b"),
        ("", b"java.lang.Error: x\n\tat A.b", "java.lang.Error: x", "\tat A.b"),
        ("E", b'{"type":"E","message":"m","stack":"cut\\', "E: m", "cut…"),
    ],
)
def test_other_failures(reason, details, line, stack):
    problem = failures.read(reason, details)
    assert (problem.line(), problem.stack) == (line, stack)


def test_javas_causes_and_local_activities():
    inner = b'{"class":"java.io.IOException","detailMessage":"eof","stackTrace":""}'
    outer = b'{"class":"Wrapper","detailMessage":"m","stackTrace":"A.b","cause":%s}' % inner
    header = {"LocalActivityHeader": {"data": b'{"activityType":"S::act","errReason":"Wrapper"}'}}
    marker = {
        "marker_name": "LocalActivity",
        "header": {"fields": header},
        "details": {"data": outer},
    }
    event = pb.HistoryEvent(marker_recorded_event_attributes=marker)
    assert events.summary(event) == "local activity S::act · Wrapper: m"
    assert events.problem(event).causes == ("java.io.IOException: eof",)


def test_an_outcome_is_summarised_with_its_activity():
    asked = {"activity_type": {"name": "charge"}, "input": {"data": b"1 2"}}
    failed = {"scheduled_event_id": 5, "failure": {"reason": "Declined"}}
    go = b'{"activityType":"main.price","resultJson":"7\\n"}'
    history = [
        pb.HistoryEvent(event_id=5, activity_task_scheduled_event_attributes=asked),
        pb.HistoryEvent(activity_task_failed_event_attributes=failed),
        pb.HistoryEvent(
            marker_recorded_event_attributes={
                "marker_name": "LocalActivity",
                "details": {"data": go},
            }
        ),
    ]
    assert list(map(events.Summaries(), history)) == [
        "charge · 1, 2",
        "charge · Declined",
        "local activity main.price · 7",
    ]
    assert list(map(events.tone, history)) == ["neutral", "bad", "good"]
    shown = [(field.name, field.text()) for field in fields.of_event(history[0])]
    assert shown == [("activity_type", "charge"), ("input", "1\n2")]


@pytest.mark.parametrize("field", list(pb.HistoryEvent.DESCRIPTOR.oneofs[0].fields))
def test_every_type_of_event_has_words(field):
    event = pb.HistoryEvent(**{field.name: {}})
    assert events.kind(event) + "EventAttributes" == field.message_type.name
    assert "None" not in events.summary(event)
    assert fields.of_event(event) == []


def test_statuses_and_spans():
    assert runs.status(pb.WorkflowExecutionInfo(close_status=6)) == "timed out"
    paused = pb.WorkflowExecutionInfo(partition_config={attention.PAUSED_AT: "1"})
    assert runs.status(paused) == "paused"
    spans = [1500, 250_000, 1_300_000, 200 * SECOND, DAY + 5 * MINUTE]
    assert list(map(words.span, spans)) == ["1.5ms", "250ms", "1.3s", "3m 20s", "1d"]
