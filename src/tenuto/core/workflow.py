"""A workflow id, with its runs; and the turn, which is all that a transition may look at.

A workflow id has at most one open run, and that is its current one. Whatever changes under one id
is committed together, which makes continue-as-new and terminate-if-running atomic.
"""

from typing import Protocol

from tenuto.core import timelines
from tenuto.core.domains import Domain
from tenuto.core.placement import Site
from tenuto.core.run import Run
from tenuto.core.state import WorkflowRecord
from tenuto.core.tuning import Limits, Tuning
from tenuto.env import Env
from tenuto.search.attributes import Kinds
from tenuto.wire.errors import AlreadyCompleted, DomainNotActive, NotFound, not_active

_INLINE_REQUESTS = 8


def start_key(request_id: str) -> str:
    return f"start/{request_id}"


def signal_key(request_id: str) -> str:
    return request_id and f"signal/{request_id}"


def reset_key(request_id: str) -> str:
    return request_id and f"reset/{request_id}"


def cancel_key(request_id: str) -> str:
    return request_id and f"cancel/{request_id}"


def pause_key(request_id: str) -> str:
    return request_id and f"pause/{request_id}"


class Workflow:
    """Whoever calls a transition first loads the run and the request key that it names."""

    __slots__ = (
        "altered",
        "deleted",
        "dirty",
        "recalled",
        "record",
        "runs",
        "spilling",
        "version",
        "workflow_id",
    )

    def __init__(self, workflow_id: str, record: WorkflowRecord) -> None:
        self.workflow_id = workflow_id
        self.record = record
        self.runs: dict[str, Run] = {}
        self.recalled: dict[str, str] = {}  # Request keys that have, or are getting, rows.

        self.dirty = False
        self.spilling: dict[str, str] = {}
        self.deleted: dict[str, list[str]] = {}  # Run ids, with the branches that go with each.
        self.altered: dict[str, None] = {}  # Runs that have changed quietly; see `standby`.
        self.version = 0  # Under which it was last changed here, if its domain is replicated.

    def seen(self, key: str) -> str | None:
        """The run that took this request, for as long as that run is kept."""
        record = self.record
        if record.timeline is not None and key in record.timeline.strays:
            return record.current  # It is about to.
        return record.requests.get(key) or self.recalled.get(key)

    def remember(self, key: str, run: Run) -> None:
        if not key:
            return
        record = self.record
        if len(record.requests) >= _INLINE_REQUESTS:
            self.spilling |= record.requests
            self.recalled |= record.requests
            record.requests, record.spilled = {}, True
        record.requests[key] = run.run_id
        self.dirty = True

    def release(self, branch: str) -> bool:
        """A run no longer reads a branch. Says whether it was the last that did."""
        shared = self.record.shared_branches
        if (others := shared.pop(branch, 0)) > 1:
            shared[branch] = others - 1
        return not others

    def delete(self, run: Run) -> None:
        """Forget a run. A branch of history goes with the last run that uses it."""
        record = self.record
        unused = [branch for _, branch in run.live.branches if self.release(branch)]
        if timeline := record.timeline:
            dead = [b for b in timeline.unused if record.runs == 1 or b.startswith(run.run_id)]
            unused += dead
            timeline.unused = [branch for branch in timeline.unused if branch not in dead]
            timeline.ahead = {b: last for b, last in timeline.ahead.items() if b not in unused}
        for keys in (record.requests, self.recalled, self.spilling):
            for key in [key for key, taker in keys.items() if taker == run.run_id]:
                del keys[key]
        if record.current == run.run_id:
            record.current = ""
        record.runs -= 1
        del self.runs[run.run_id]
        self.deleted[run.run_id] = unused
        self.dirty = True


class Catalog(Protocol):
    """What the whole cluster shares."""

    search_kinds: Kinds
    tuning: Tuning
    rebuilt: dict[str, int]
    """For each replicated domain, its `versions` when its lanes last had all their runs."""

    def named(self, name: str) -> Domain:
        """Raises `NotFound`."""


class Turn:
    __slots__ = ("active_in", "catalog", "domain", "env", "lapsed", "now", "version", "workflow")

    def __init__(
        self,
        workflow: Workflow,
        domain: Domain,
        env: Env,
        catalog: Catalog,
    ) -> None:
        self.workflow = workflow
        self.domain = domain
        self.env = env
        self.catalog = catalog
        self.now = env.clock.now()
        self.lapsed: tuple[str, ...] = ()  # The links whose leases it found to have run out.
        self.version = domain.version
        self.active_in: Site | None = None  # Unless that is here. Then the turn may only read.

    @property
    def limits(self) -> Limits:
        return self.catalog.tuning.of(self.domain.id, self.domain.name)

    def not_active(self) -> DomainNotActive:
        site = self.active_in or self.domain.sites[""]
        return not_active(self.domain.name, self.domain.group.here, site.cluster)

    def find(self, run_id: str = "") -> Run | None:
        """The run with this id, or else the current one."""
        run = self.workflow.runs.get(run_id or self.workflow.record.current)
        if run is not None:
            run.begin(self.now, self.version)
        return run

    def save(self, run: Run) -> None:
        """Write a run's row again, for a change that is this cluster's alone."""
        run.begin(self.now, self.version)
        if self.workflow.record.timeline is None:
            run.dirty = True
        else:
            self.workflow.altered[run.run_id], self.workflow.dirty = None, True

    def to_change(self, run_id: str) -> Run | None:
        if self.active_in is not None:
            raise self.not_active()
        return self.find(run_id)

    def run(self, run_id: str = "") -> Run:
        run = self.find(run_id)
        if run is None:
            what = f"run {run_id} of workflow" if run_id else "workflow"
            raise NotFound(
                f"There is no {what} {self.workflow.workflow_id!r} in domain {self.domain.name}."
            )
        return run

    def open_run(self, run_id: str = "") -> Run:
        run = self.run(run_id)
        run.check_arrived()
        if run.facts.status:
            raise AlreadyCompleted(AlreadyCompleted.MESSAGE)
        return run

    def add(self, run: Run) -> Run:
        """Make a new run the current one. It shares all its branches but the last."""
        record = self.workflow.record
        run.begin(self.now, self.version)
        run.live.branch_version = self.version
        for _, branch in run.live.branches[:-1]:
            record.shared_branches[branch] = record.shared_branches.get(branch, 0) + 1
        if record.timeline is not None:
            run.live.born, run.live.previous = timelines.last(record.timeline) + 1, record.current
        self.workflow.runs[run.run_id] = run
        record.current = run.run_id
        record.runs += 1
        self.workflow.dirty = True
        return run
