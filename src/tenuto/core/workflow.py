"""A workflow id, with its runs; and the turn, which is all that a transition may look at.

A workflow id has at most one open run, and that is its current one. Whatever changes under one id
is committed together, which makes continue-as-new and terminate-if-running atomic.
"""

from typing import Protocol

from tenuto.core.domains import Domain
from tenuto.core.run import Run
from tenuto.core.state import WorkflowRecord
from tenuto.env import Env
from tenuto.search.attributes import Kinds
from tenuto.wire.errors import AlreadyCompleted, NotFound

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

    __slots__ = ("deleted", "dirty", "recalled", "record", "runs", "spilling", "workflow_id")

    def __init__(self, workflow_id: str, record: WorkflowRecord) -> None:
        self.workflow_id = workflow_id
        self.record = record
        self.runs: dict[str, Run] = {}
        self.recalled: dict[str, str] = {}  # Request keys that have, or are getting, rows.

        self.dirty = False
        self.spilling: dict[str, str] = {}
        self.deleted: dict[str, list[str]] = {}  # Run ids, with the branches that go with each.

    def seen(self, key: str) -> str | None:
        """The run that took this request, for as long as that run is kept."""
        return self.record.requests.get(key) or self.recalled.get(key)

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

    def delete(self, run: Run) -> None:
        """Forget a run. A branch of history goes with the last run that uses it."""
        record, unused = self.record, []
        for _, branch in run.live.branches:
            others = record.shared_branches.pop(branch, 0)
            if not others:
                unused.append(branch)
            elif others > 1:
                record.shared_branches[branch] = others - 1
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

    def named(self, name: str) -> Domain:
        """Raises `NotFound`."""


class Turn:
    __slots__ = ("catalog", "domain", "env", "lapsed", "now", "workflow")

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

    def find(self, run_id: str = "") -> Run | None:
        """The run with this id, or else the current one."""
        run = self.workflow.runs.get(run_id or self.workflow.record.current)
        if run is not None:
            run.begin(self.now, self.domain.version)
        return run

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
        if run.facts.status:
            raise AlreadyCompleted(AlreadyCompleted.MESSAGE)
        return run

    def add(self, run: Run) -> Run:
        """Make a new run the current one. It shares all its branches but the last."""
        record = self.workflow.record
        run.begin(self.now, self.domain.version)
        for _, branch in run.live.branches[:-1]:
            record.shared_branches[branch] = record.shared_branches.get(branch, 0) + 1
        self.workflow.runs[run.run_id] = run
        record.current = run.run_id
        record.runs += 1
        self.workflow.dirty = True
        return run
