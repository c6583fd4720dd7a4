"""Histories in the format that Cadence's CLI writes and its replayers read."""

import itertools
import json
import math

import pytest
from google.protobuf import json_format

from support.samples import filled
from tenuto.wire import export, pb

KINDS = list(pb.HistoryEvent.DESCRIPTOR.oneofs_by_name["attributes"].fields)
START = pb.HistoryEvent(event_id=1, workflow_execution_started_event_attributes={})

# Thrift has failure options for activities only.
NO_COUNTERPART = {
    "workflow_execution_started_event_attributes": "continued_failure",
    "workflow_execution_failed_event_attributes": "failure",
    "workflow_execution_continued_as_new_event_attributes": "failure",
    "decision_task_failed_event_attributes": "failure",
    "child_workflow_execution_failed_event_attributes": "failure",
}


def full_events(kind):
    fields = [f for f in pb.HistoryEvent.DESCRIPTOR.fields if f is kind or f not in KINDS]
    for turn in range(len(pb.DecisionTaskFailedCause.keys())):  # The longest enum.
        numbers = itertools.count(1)
        yield pb.HistoryEvent(**{field.name: filled(field, numbers, turn) for field in fields})


def key(kind):
    return f"{kind[0].lower()}{kind[1:]}EventAttributes"


def entry(kind, **attributes):
    return {"eventType": kind, key(kind): attributes}


def after_start(second):
    return json.dumps([entry("WorkflowExecutionStarted"), second]).encode()


def event(kind, **attributes):
    (field,) = (field for field in KINDS if field.json_name == key(kind))
    return pb.HistoryEvent(**{field.name: attributes})


def written(kind, **attributes):
    return json.loads(export.write([event(kind, **attributes)]))[0][key(kind)]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_field_comes_back_or_is_listed(kind):
    events = [START, pb.HistoryEvent(**{kind.name: {}}), *full_events(kind)]
    data = export.write(events)
    if failure := NO_COUNTERPART.get(kind.name):
        for full in events[2:]:
            getattr(getattr(full, kind.name), failure).ClearField("options")
    assert export.read(data) == events


def test_an_event_has_the_thrift_shape():
    start = event(
        "WorkflowExecutionStarted",
        input={"data": b"hi"},
        parent_execution_info={"domain_name": "shop", "initiated_id": 5},
        task_start_to_close_timeout={"seconds": 10},
        continued_failure={"reason": "boom", "details": b"why"},
        initiator=pb.CONTINUE_AS_NEW_INITIATOR_RETRY_POLICY,
        cron_overlap_policy=pb.CRON_OVERLAP_POLICY_BUFFER_ONE,
        retry_policy={"initial_interval": {"seconds": 2}, "non_retryable_error_reasons": ["no"]},
        header={"fields": {"trace": {"data": b"1"}}},
    )
    start.MergeFrom(pb.HistoryEvent(event_id=1, event_time={"seconds": 1_700_000_000, "nanos": 1}))
    (found,) = json.loads(
        export.write([start]), object_hook=lambda fields: {k: v for k, v in fields.items() if v}
    )
    assert found == {
        "eventId": 1,
        "timestamp": 1_700_000_000_000_000_001,
        "eventType": "WorkflowExecutionStarted",
        "workflowExecutionStartedEventAttributes": {
            "input": "aGk=",
            "parentWorkflowDomain": "shop",
            "parentInitiatedEventId": 5,
            "taskStartToCloseTimeoutSeconds": 10,
            "continuedFailureReason": "boom",
            "continuedFailureDetails": "d2h5",
            "initiator": "RetryPolicy",
            "cronOverlapPolicy": "BUFFERONE",
            "retryPolicy": {"initialIntervalInSeconds": 2, "nonRetriableErrorReasons": ["no"]},
            "header": {"fields": {"trace": "MQ=="}},
        },
    }


def test_empty_differs_from_absent():
    events = [
        START,
        event("ActivityTaskCompleted", result={}),
        event("ActivityTaskFailed", failure={}),
        event("TimerStarted", start_to_fire_timeout={}),
    ]
    assert export.read(export.write(events)) == events


def test_times_are_fitted_to_thrift():
    brief, long = {"nanos": 1000}, {"seconds": 2**32}
    assert written("TimerStarted", start_to_fire_timeout=brief)["startToFireTimeoutSeconds"] == 1
    assert written("TimerStarted", start_to_fire_timeout=long)["startToFireTimeoutSeconds"] == 2**32
    child = written(
        "StartChildWorkflowExecutionInitiated", delay_start=long, first_run_at={"seconds": 10**11}
    )
    assert (child["delayStartSeconds"], child["firstRunAtTimestamp"]) == (2**31 - 1, 2**63 - 1)


def test_an_infinite_backoff_is_still_json():
    found = written("ActivityTaskScheduled", retry_policy={"backoff_coefficient": math.inf})
    assert 1e308 < found["retryPolicy"]["backoffCoefficient"] < math.inf


@pytest.mark.parametrize(
    ("kind", "saved", "meant"),
    [
        ("DecisionTaskTimedOut", {"cause": "Reset"}, {"cause": "RESET"}),
        (
            "DecisionTaskFailed",
            {"cause": "START_TIMER_DUPLICATE_I_D"},
            {"cause": "START_TIMER_DUPLICATE_ID"},
        ),
        (
            "WorkflowExecutionStarted",
            {
                "cronOverlapPolicy": 0,
                "firstScheduleTimeNano": "1970-01-01T01:00:00.000000007+01:00",
            },
            {"cronOverlapPolicy": "SKIPPED", "firstScheduledTimeNano": 7},
        ),
        (
            "WorkflowExecutionStarted",
            {"PartitionConfig": {"zone": "a"}},
            {"partitionConfig": {"zone": "a"}},
        ),
        (
            "MarkerRecorded",
            {"details": None, "header": {"fields": {"a": None}}},
            {"header": {"fields": {"a": ""}}},
        ),
    ],
)
def test_the_spellings_of_cadences_cli_are_read(kind, saved, meant):
    (_, again) = json.loads(export.write(export.read(after_start(entry(kind, **saved)))))
    assert {name: value for name, value in again[key(kind)].items() if value} == meant


def test_unknown_fields_and_stray_attributes_are_ignored():
    second = entry("TimerFired", timerId="t", novel=[1]) | {"novel": 1, key("TimerCanceled"): {}}
    assert export.read(after_start(second))[1] == event("TimerFired", timer_id="t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = json.dumps(
        [entry("WorkflowExecutionStarted", identity="Zoë")], indent=2, ensure_ascii=False
    )
    data = text.replace("\n", "\r\n").encode(encoding)
    assert export.read(data) == [event("WorkflowExecutionStarted", identity="Zoë")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not JSON"),
        (b'[{"eventId": 1', "not JSON"),
        (b'["\xff"]', "not JSON"),
        (b"{}", "not an array"),
        (b"[]", "empty"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
        (json_format.MessageToJson(pb.History(events=[START])).encode(), "proto JSON"),
        (f"[{json_format.MessageToJson(START)}]".encode(), "Event 1 .* proto JSON"),
        (json.dumps([entry("TimerFired")]).encode(), "Event 1 .* is TimerFired"),
    ],
)
def test_a_file_that_is_no_export_is_refused(data, cause):
    with pytest.raises(export.BadExport, match=cause):
        export.read(data)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, "expected an object, found null"),
        ({"eventType": []}, "eventType is missing or is not a string"),
        (entry("Teleported"), "'Teleported' is unknown"),
        ({"eventType": "TimerFired"}, "no timerFiredEventAttributes"),
        (entry("TimerFired") | {"eventId": "2"}, "eventId: expected an integer, found a string"),
        (entry("TimerFired") | {"timestamp": 2**63}, "timestamp: .* 64 bits"),
        (entry("TimerFired", startedEventId=True), r"Attributes\.startedEventId: .* a boolean"),
        (entry("TimerFired", timerId="\ud800"), "timerId: .*surrogates"),
        (entry("ActivityTaskStarted", attempt=2**31), "attempt: .* 32 bits"),
        (entry("ActivityTaskCompleted", result="{}"), "result: .* not base64"),
        (entry("ActivityTaskCompleted", result={"data": ""}), "result: expected a string"),
        (entry("ActivityTaskTimedOut", timeoutType="SOON"), "'SOON' is not a TimeoutType"),
        (entry("ActivityTaskScheduled", taskList="main"), "taskList: expected an object"),
        (entry("WorkflowExecutionStarted", firstScheduleTimeNano="noon"), "TimeNano: .*timestamp"),
        (entry("MarkerRecorded", header={"fields": []}), r"header\.fields: expected an object"),
        (
            entry("ActivityTaskScheduled", retryPolicy={"backoffCoefficient": 10**400}),
            r"retryPolicy\.backoffCoefficient: .* too large",
        ),
    ],
)
def test_a_bad_event_is_named(second, cause):
    with pytest.raises(export.BadExport, match=f"^Event 2 .*{cause}"):
        export.read(after_start(second))


def test_an_event_of_no_known_type_is_not_written():
    with pytest.raises(export.BadExport, match="Event 2 is of an unknown type"):
        export.write([START, pb.HistoryEvent(event_id=2)])
