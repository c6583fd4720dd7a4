"""How failures are raised, and how they travel as a Cadence reason with details."""

import contextlib
from typing import Any, Literal, cast

import msgspec

from tenuto.sdk import payloads, sites
from tenuto.wire import lanes, limits, pb

FINAL = "tenuto.Failure"
"""The reason of every failure that must not be retried."""

_TEXT = 16 * limits.KIB
_CAUSES = 10


class Failure(Exception):
    """An outcome, not a bug: it is never retried, and fails the run if it leaves the workflow.

    `details` is anything that JSON can hold.
    """

    _reason = FINAL

    def __init__(self, message: str = "", details: Any = None) -> None:
        super().__init__(message)
        self.details = details

    def __reduce__(self) -> Any:
        """So that its kinds, whatever their constructors take, can leave a process pool."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Report(msgspec.Struct, omit_defaults=True):
    """A failure as data. It is the JSON in a Cadence failure's details."""

    type: str
    message: str
    details: Any = None
    stack: str = ""
    cause: Report | None = None

    @classmethod
    def of(cls, error: BaseException, depth: int = 0) -> Report:
        # Lone surrogates, as in an undecodable file name, would make the JSON fail.
        trace = "" if depth else sites.trace_of(error)
        message, stack = (
            text.encode(errors="backslashreplace").decode()
            for text in (str(error)[:_TEXT], trace[-_TEXT:])
        )
        details = error.details if isinstance(error, Failure) else None
        try:
            payloads.encode(details)
        except payloads.PayloadError:
            details = repr(details)[:_TEXT]
        if isinstance(error, ReportedFailure):
            cause = msgspec.structs.replace(error.report, stack="")._cut(_CAUSES - depth)
        else:
            deeper = error.__cause__ if depth < _CAUSES else None
            cause = cls.of(deeper, depth + 1) if deeper else None
        return cls(type(error).__name__, message, details, stack, cause)

    def _cut(self, room: int) -> Report | None:
        cause = self.cause and self.cause._cut(room - 1)
        return msgspec.structs.replace(self, cause=cause) if room > 0 else None

    @classmethod
    def parse(cls, reason: str, details: bytes) -> Report:
        """Java has JSON of its own. Other languages, and the server, give plain text."""
        with contextlib.suppress(payloads.PayloadError):
            return cast(Report, payloads.decode(details, cls, "report"))
        with contextlib.suppress(payloads.PayloadError):
            java = payloads.decode(details, _Throwable, "report")
            return cls(reason, java.detailMessage[:_TEXT], stack=java.stackTrace[:_TEXT])
        return cls(reason, details[:_TEXT].decode(errors="replace"))


class _Throwable(msgspec.Struct):
    stackTrace: str
    detailMessage: str = ""


TIMED_OUT = Report("TimeoutError", "it did not finish in time")


def deliberate(error: BaseException) -> Failure | None:
    """The `Failure` that this is, or the first of a TaskGroup's if it has nothing else."""
    if isinstance(error, BaseExceptionGroup):
        found = [deliberate(each) for each in error.exceptions]
        return None if None in found else found[0]
    return error if isinstance(error, Failure) else None


def to_wire(error: BaseException, *, final: bool) -> pb.Failure:
    report = Report.of(error)
    reason = error._reason if isinstance(error, Failure) else FINAL
    return pb.Failure(reason=reason if final else report.type, details=payloads.encode(report))


class ReportedFailure(Failure):
    """What failed elsewhere. `type` names the exception there, and `cause` what led to it."""

    def __init__(self, summary: str, report: Report, place: str) -> None:
        super().__init__(": ".join(filter(None, [summary, report.type, report.message])))
        self.report = report
        self.type = report.type
        self.message = report.message
        self.details = report.details
        self.cause = report.cause
        if report.stack:
            self.add_note(f"\nIn the {place}:\n{report.stack}")


class ActivityError(ReportedFailure):
    """An activity failed for good. `type` is the name of what it raised, or "TimeoutError"."""

    def __init__(self, activity: str, report: Report) -> None:
        super().__init__(f"Activity {activity} failed", report, "activity")
        self.activity = activity


Status = Literal[
    "failed", "cancelled", "terminated", "timed out", "not started", "not reached", "discarded"
]


class WorkflowError(ReportedFailure):
    """A run closed without a result, or a workflow could not start or reach another."""

    def __init__(self, workflow_id: str, status: Status, report: Report) -> None:
        verb = status if status in ("failed", "timed out") else f"was {status}"
        super().__init__(f"Workflow {workflow_id!r} {verb}", report, "workflow")
        self.workflow_id = workflow_id
        self.status = status


class Discarded(WorkflowError):
    """Its lane did not admit the run, so none of its code ran. `message` says who was ahead."""


class UpdateError(ReportedFailure):
    """An update was `rejected` before its handler ran, or the handler raised a `Failure`."""

    def __init__(self, update: str, report: Report, *, rejected: bool) -> None:
        verb = "was rejected" if rejected else "failed"
        super().__init__(f"Update {update} {verb}", report, "workflow")
        self.rejected = rejected


class SessionError(Failure):
    """A session could not be opened in time, or has lost its resource."""


def closing_error(workflow_id: str, event: Any) -> WorkflowError:
    """From the event that closed a run without a result, or that told its parent so."""
    kind = type(event).__name__.removesuffix("EventAttributes").rpartition("Execution")[2]
    if kind == "Failed" and event.failure.reason.startswith(lanes.DISCARDED):
        why = event.failure.reason.removeprefix(lanes.DISCARDED)
        return Discarded(workflow_id, "discarded", Report("", f"lane {why}"))
    if kind == "Canceled":
        return WorkflowError(
            workflow_id, "cancelled", Report("", event.details.data.decode(errors="replace"))
        )
    if kind == "Failed":
        report = Report.parse(event.failure.reason, event.failure.details)
        return WorkflowError(workflow_id, "failed", report)
    if isinstance(event, pb.WorkflowExecutionTerminatedEventAttributes):
        reason = " ".join(filter(None, [event.reason, event.details.data.decode(errors="replace")]))
        return WorkflowError(workflow_id, "terminated", Report("", reason))
    return WorkflowError(workflow_id, _STATUSES[kind], Report("", ""))


_STATUSES: dict[str, Status] = {
    "Terminated": "terminated",
    "TimedOut": "timed out",
}
