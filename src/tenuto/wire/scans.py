"""What the scanner and the fixer are asked, and what they find."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tenuto.wire import limits

SCANNER, FIXER = "tenuto-scanner", "tenuto-fixer"
FINDINGS, COPY = "tenuto-findings", "tenuto-copy"
"""Workflow types, in the server's own domain. The last two only keep their results."""

TASK_LIST = "tenuto-scanner"
RPS = 1000

Invariant = Literal[
    "inactive_domain_exists",
    "open_current_execution",
    "concrete_execution_exists",
    "history_exists",
    "state_matches_history",
    "history_invalid",
    "blobs_exist",
    "run_progress",
    "backlog_task",
    "lane_place",
    "lane_holders",
    "search_entry",
    "stale_workflow",
    "wake_up",
    "abandoned_task_list",
]
Kind = Literal["run", "workflow", "listing", "task"]
"""The kinds of row, in the order in which a scan takes them."""

Mode = Literal["check", "dry run", "fix"]
Result = Literal["corrupted", "failed", "would fix", "fixed", "skipped"]


class Subject(Struct, frozen=True, omit_defaults=True):
    """A row of the store. A task's is named by its queue and position."""

    kind: Kind
    domain_id: str
    workflow_id: str
    run_id: str = ""
    queue: str = ""
    position: int = 0


class Finding(Struct, omit_defaults=True):
    subject: Subject
    domain: str
    invariant: Invariant | Literal["all"]  # All, if it could not be examined.
    result: Result
    problem: str
    remedy: str = ""  # What a fix did or would do, or why it did not.
    copy: str = ""  # The id under which the rows were kept beforehand.


class Examine(Struct):
    subject: Subject
    mode: Mode
    invariants: list[Invariant] = []  # Empty for all.


class Scope(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The input of a scan or a fix. An empty list stands for all."""

    invariants: list[Invariant] = []
    domains: list[str] = []
    rps: Annotated[int, Meta(ge=1)] = RPS  # Rows a second. A hundred events count as one more.
    fix: bool = False  # A scan then starts the fixer, if it finds anything.
    dry_run: bool = False


class AskPage(Struct):
    after: Subject | None
    limit: Annotated[int, Meta(ge=1, le=limits.PAGE_RUNS)]
    invariants: list[Invariant] = []
    domains: list[str] = []
    goes_on: bool = False  # Past a row that the store fails on, which then counts as failed.


class Page(Struct):
    last: Subject | None  # None once the whole store has been seen.
    checked: int
    cost: int  # As `Scope.rps` counts.
    findings: list[Finding]


class Report(Struct, omit_defaults=True):
    """The progress of a scan or a fix, and then its result."""

    scope: Scope
    run_id: str
    checked: dict[Kind, int] = {}
    counts: dict[str, dict[Result, int]] = {}
    pages: int = 0  # Of findings, each kept under its `page_id`.
    recent: list[Finding] = []  # Those that do not fill a page yet.
    scan: str = ""  # The run id of the one that a fix has read.
    left_out: int = 0  # Findings that were only counted.
    after: Subject | None = None  # Where a scan goes on.
    taken: tuple[int, int] = (0, 0)  # Where a fix does: a page of the scan, and a subject of it.

    def total(self, *results: Result) -> int:
        """By default of all results."""
        counted = (pair for counts in self.counts.values() for pair in counts.items())
        return sum(count for result, count in counted if not results or result in results)

    def page_id(self, number: int) -> str:
        return f"findings-{self.run_id}-{number}"
