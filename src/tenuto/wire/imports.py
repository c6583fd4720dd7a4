"""The calls by which a domain and its runs come in from another cluster."""

from typing import Literal

from tenuto.wire.messages import Record

KEY = "tenuto-import"
"""In the data of a domain that was imported: an `Origin`, as JSON."""


class Origin(Record):
    domain_id: str  # At the source.
    is_shut: bool  # To calls that would start or change a run.
    released_at: int = 0  # For the first time.


Step = Literal["check", "begin", "release"]
Action = Literal["look", "release", "discard"]


class ImportDomain(Record):
    record: bytes  # The source's `Domain`.
    step: Step


class Stamp(Record):
    """What the source said of a run. The server only keeps it."""

    digest: bytes = b""
    worked_at: int = 0  # When a worker last took or renewed a task that is still pending.


class Piece(Record):
    """Consecutive events of a run. They begin where its copy ends."""

    domain: str
    workflow_id: str
    run_id: str
    started_at: int
    status: int  # A `WorkflowExecutionCloseStatus`; zero while open.
    history: bytes
    description: bytes | None = None  # On the last: a `DescribeWorkflowExecutionResponse`.
    stamp: Stamp | None = None


class AskCopy(Record):
    domain: str
    workflow_id: str
    run_id: str
    action: Action = "look"


State = Literal["absent", "partial", "held", "released", "moved", "own"]
"""A copy has `moved` once anything has happened to it here. An `own` run was never imported."""


class Kin(Record):
    domain: str
    workflow_id: str
    run_id: str  # Empty for the current run.
    is_awaited: bool  # The run cannot go on without it.


class Copy(Record):
    """What this server has of a run of the source."""

    state: State
    end_id: int = 1  # The first event that it has not taken.
    last_at: int = 0  # The time of the event before that.
    is_closed: bool = False  # As it was taken.
    stamp: Stamp | None = None
    kin: list[Kin] = []
    gaps: list[str] = []  # State that the source has, and that its API does not give.
    remarks: list[str] = []
    is_late: bool = False  # Runs of its domain have been released.
    refusal: str = ""  # Why a piece was not taken: it would overwrite what has happened here.
