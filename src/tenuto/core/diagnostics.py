"""Reads a history for what went wrong, and reports it in the shape that Cadence's tools expect."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from tenuto.wire import pb
from tenuto.wire.values import attributes, recast, span

DOMAIN = "cadence-system"
TYPE = "diagnostics-starter-workflow"
QUERY = "query-diagnostics-report"

_ISSUES_OF_A_KIND = 100
_RUNBOOK = "https://cadenceworkflow.io/docs/workflow-troubleshooting/"
_PREFIX = "diagnostics-"


def workflow_id(domain_id: str, run_id: str) -> str:
    """Of a report. It names the run's domain, whose readers may read it."""
    return f"{_PREFIX}{domain_id}:{run_id}"


def domain_of(workflow_id: str) -> str:
    is_report = workflow_id.startswith(_PREFIX)
    return workflow_id.removeprefix(_PREFIX).rpartition(":")[0] if is_report else ""


_SECTIONS = {"Timeouts": "timeouts/", "Failures": "activity-failures/", "Retries": "retries"}


class Diagnosis:
    def __init__(self, pollers: Callable[[str, bool], int]) -> None:
        """`pollers` counts those of a task list, for activities or else for decisions."""
        self._pollers = pollers
        self._scheduled: dict[int, pb.ActivityTaskScheduledEventAttributes] = {}
        self._task_list = ""
        self._sections: dict[str, dict[str, Any]] = {}

    def report(self) -> bytes:
        found = {name: self._sections.get(name) for name in _SECTIONS}
        return msgspec.json.encode({"DiagnosticsResult": found, "DiagnosticsCompleted": True})

    def take(self, history: Iterable[pb.HistoryEvent]) -> None:
        for event in history:
            self._examine(event.event_id, attributes(event))

    def _add(self, name: str, what: str, reason: str, cause: str, **facts: Any) -> None:
        blank = {"Issues": [], "RootCause": [], "Runbook": _RUNBOOK + _SECTIONS[name]}
        section = self._sections.setdefault(name, blank)
        number = len(section["Issues"])
        if number < _ISSUES_OF_A_KIND:
            issue = {"InvariantType": what, "Reason": reason[:1000], "Metadata": facts}
            section["Issues"].append({"IssueID": number, **issue})
            if cause:
                section["RootCause"].append({"IssueID": number, "RootCauseType": cause})

    def _examine(self, event_id: int, a: Any) -> None:
        match a:
            case pb.WorkflowExecutionStartedEventAttributes():
                self._task_list = a.task_list.name
                self._policy(event_id, a, "workflow")
            case pb.ActivityTaskScheduledEventAttributes():
                self._scheduled[event_id] = recast(a, type(a), input=None, header=None)
                self._policy(event_id, a, "activity")
            case pb.ActivityTaskTimedOutEventAttributes():
                self._activity_timeout(event_id, a)
            case pb.DecisionTaskTimedOutEventAttributes() if a.started_event_id:
                cause = "Its worker died, or the workflow's code blocked or replayed for too long"
                self._timeout(event_id, "A decision task timed out", a.timeout_type, cause)
            case pb.ChildWorkflowExecutionTimedOutEventAttributes():
                what = f"The child workflow {a.workflow_execution.workflow_id} timed out"
                self._timeout(event_id, what, a.timeout_type, "")
            case pb.WorkflowExecutionTimedOutEventAttributes():
                cause = self._no_pollers(self._task_list, False)
                self._timeout(event_id, "The workflow timed out", a.timeout_type, cause)
            case pb.ActivityTaskFailedEventAttributes():
                name = self._scheduled[a.scheduled_event_id].activity_type.name
                self._failure(event_id, f"The activity {name} failed", a.failure)
            case pb.WorkflowExecutionFailedEventAttributes():
                self._failure(event_id, "The workflow failed", a.failure)
            case pb.DecisionTaskFailedEventAttributes() if a.failure.details:
                if a.cause != pb.DECISION_TASK_FAILED_CAUSE_UNHANDLED_DECISION:
                    self._failure(event_id, "A decision task failed", a.failure)

    def _no_pollers(self, task_list: str, for_activities: bool) -> str:
        if self._pollers(task_list, for_activities):
            return ""
        return f"No worker has polled the task list {task_list} in the last five minutes"

    def _timeout(self, event_id: int, what: str, kind: int, cause: str) -> None:
        reason = pb.TimeoutType.Name(kind).removeprefix("TIMEOUT_TYPE_")
        self._add("Timeouts", what, reason, cause, EventID=event_id)

    def _activity_timeout(self, event_id: int, a: pb.ActivityTaskTimedOutEventAttributes) -> None:
        asked = self._scheduled[a.scheduled_event_id]
        if not a.started_event_id:
            busy = "The task list has workers, but they did not get to the task in time"
            cause = self._no_pollers(asked.task_list.name, True) or busy
        elif a.timeout_type == pb.TIMEOUT_TYPE_HEARTBEAT:
            cause = "Its heartbeats stopped: its worker died, or it does not send them often enough"
        elif not span(asked.heartbeat_timeout):
            cause = (
                "It took too long, or its worker died: it has no heartbeat timeout to tell which"
            )
        else:
            cause = "It kept sending heartbeats, but took longer than its timeout"
        what = f"The activity {asked.activity_type.name} timed out"
        self._timeout(event_id, what, a.timeout_type, cause)

    def _failure(self, event_id: int, what: str, failure: pb.Failure) -> None:
        if failure.reason.endswith("EXCEEDS_LIMIT"):
            cause = "A payload or the history went above the server's limit"
        else:
            cause = "The workflow's or the activity's own code reported it"
        details = failure.details[:1000].decode(errors="replace")
        self._add("Failures", what, failure.reason, cause, EventID=event_id, Details=details)

    def _policy(self, event_id: int, a: Any, owner: str) -> None:
        policy = a.retry_policy
        if policy.maximum_attempts == 1:
            reason = "Its maximum of one attempt allows no retry"
        elif 0 < span(policy.expiration_interval) < span(policy.initial_interval):
            reason = "It expires before its first retry is due"
        else:
            return
        self._add(
            "Retries", f"The {owner}'s retry policy has no effect", reason, "", EventID=event_id
        )
