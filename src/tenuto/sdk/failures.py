"""How failures are raised, and how they travel as a Cadence reason with details."""

import traceback
from typing import Any, Literal

import msgspec

from tenuto.sdk import payloads
from tenuto.wire import limits, pb

FINAL = "tenuto.Failure"
"""The reason of every failure that must not be retried."""

_TEXT = 16 * limits.KIB


class Failure(Exception):
    """An outcome, not a bug: it is never retried, and fails the run if it leaves the workflow.

    `details` is anything that JSON can hold.
    """

    def __init__(self, message: str = "", details: Any = None) -> None:
        super().__init__(message)
        self.details = details


class Report(msgspec.Struct, omit_defaults=True):
    """A failure as data. It is the JSON in a Cadence failure's details."""

    type: str
    message: str
    details: Any = None
    stack: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Report":
        # Lone surrogates, as in an undecodable file name, would make the JSON fail.
        message, stack = (
            text.encode(errors="backslashreplace").decode()
            for text in (str(error)[:_TEXT], "".join(traceback.format_exception(error))[-_TEXT:])
        )
        details = error.details if isinstance(error, Failure) else None
        try:
            fits = len(payloads.encode(details)) <= limits.PAYLOAD_BYTES // 2
        except payloads.PayloadError:
            fits = False
        return cls(type(error).__name__, message, details if fits else repr(details)[:_TEXT], stack)

    @classmethod
    def parse(cls, reason: str, details: bytes) -> "Report":
        """Other languages, and the server, put plain text in the details."""
        try:
            return msgspec.json.decode(details, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return cls(reason, details[:_TEXT].decode(errors="replace"))


TIMED_OUT = Report("TimeoutError", "it did not finish in time")


def deliberate(error: BaseException) -> Failure | None:
    """The `Failure` that this is, or the first of a TaskGroup's if it has nothing else."""
    if isinstance(error, BaseExceptionGroup):
        found = [deliberate(each) for each in error.exceptions]
        return None if None in found else found[0]
    return error if isinstance(error, Failure) else None


def to_wire(error: BaseException, *, final: bool) -> pb.Failure:
    report = Report.of(error)
    return pb.Failure(reason=FINAL if final else report.type, details=payloads.encode(report))


class ActivityError(Failure):
    """An activity failed for good. `type` is the name of what it raised, or "TimeoutError"."""

    def __init__(self, activity: str, report: Report) -> None:
        super().__init__(f"Activity {activity} failed: {report.type}: {report.message}")
        self.activity = activity
        self.type = report.type
        self.message = report.message
        self.details = report.details
        if report.stack:
            self.add_note(f"\nIn the activity:\n{report.stack}")


Status = Literal["failed", "cancelled", "terminated", "timed out"]


class WorkflowError(Exception):
    """A run closed without a result."""

    def __init__(self, workflow_id: str, status: Status, report: Report) -> None:
        cause = "".join(f": {part}" for part in (report.type, report.message) if part)
        verb = status if status in ("failed", "timed out") else f"was {status}"
        super().__init__(f"Workflow {workflow_id!r} {verb}{cause}")
        self.workflow_id = workflow_id
        self.status = status
        self.type = report.type
        self.message = report.message
        self.details = report.details
        if report.stack:
            self.add_note(f"\nIn the workflow:\n{report.stack}")
