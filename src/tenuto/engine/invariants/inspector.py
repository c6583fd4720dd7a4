"""Runs a set of invariants on one subject, on the node that has its shard."""

import logging

from tenuto.engine.engine import Engine
from tenuto.engine.invariants import Invariant, problems
from tenuto.engine.invariants.bench import Bench, CannotFix
from tenuto.engine.invariants.looks import Known, Look, Source
from tenuto.store.protocol import StoreError
from tenuto.wire.errors import ApiError
from tenuto.wire.scans import Examine, Finding, Result, Subject

log = logging.getLogger(__name__)


def source(engine: Engine, known: Known | None = None) -> Source:
    return Source(engine.store, engine.domains.by_id, engine.env.clock.now(), known)


class Inspection:
    def __init__(self, engine: Engine, request: Examine) -> None:
        self._engine = engine
        self._subject, self._mode, self._names = request.subject, request.mode, request.invariants
        self._seen: dict[Invariant, Finding] = {}
        self._tried: set[Invariant] = set()

    async def run(self) -> list[Finding]:
        """Raises `ApiError` or `StoreError` only if it is worth another try."""
        while (look := await self._step()) is None:
            pass
        found = list(self._seen.values())
        if self._mode != "check" and look.subject.kind != "run" and look.exists:
            its_run = Examine(Subject("run", *look.key, look.run_id), self._mode, self._names)
            found += await Inspection(self._engine, its_run).run()
        return found

    async def _step(self) -> Look | None:
        """Check, and make one fix. Returns its look once there is no more to do."""
        engine = self._engine
        await engine.domains.refresh()
        look = Look(source(engine), self._subject)
        await look.read()  # So that little history is left to read while others wait.
        async with engine.runs.still(look.key) as entry:
            await look.read()
            found = await problems(look, self._names)
            await engine.runs.flush(entry)  # Or another node might have been changing the rows.
            self._note(look, found)
            due = [each for each in found if each not in self._tried and not self._bar(look, each)]
            if self._mode != "fix" or not due:
                return look
            self._tried.add(due[0])
            bench, finding = Bench(engine, entry, look), self._seen[due[0]]
            try:
                finding.remedy = await due[0].fix(bench)
            except Exception as error:
                self._fail(finding, error)
        finding.copy = bench.copy
        try:
            if bench.afterwards:
                await bench.afterwards()
        except CannotFix as error:
            self._fail(finding, error)
        return None

    def _bar(self, look: Look, invariant: Invariant) -> str:
        """Why a fix is not to be made, if it is not."""
        if invariant.name in self._names:
            return ""
        only = f"Only if {invariant.name} is named: {invariant.remedy}"
        if invariant.name == "history_exists" and (look.run is None or look.run.open):
            domain = look.source.domains.get(look.key[0])
            if domain and domain.is_replicated:  # A terminate would reach every cluster.
                return f"Another cluster may have it whole, and can take it over. {only}"
        return only if invariant.on_request else ""

    def _note(self, look: Look, found: dict[Invariant, str]) -> None:
        domain = look.source.domains.get(look.key[0])
        for invariant, finding in self._seen.items():
            if invariant not in found:
                finding.result, finding.remedy = "fixed", finding.remedy or "Another fix mended it."
        for invariant, problem in found.items():
            result: Result = "corrupted" if self._mode == "check" else "failed"
            remedy = ""
            if self._mode != "check" and (bar := self._bar(look, invariant)):
                result, remedy = "skipped", bar
            elif self._mode == "dry run":
                result, remedy = "would fix", invariant.remedy
            name = domain.name if domain else look.key[0]
            finding = Finding(look.subject, name, invariant.name, result, problem, remedy)
            self._seen.setdefault(invariant, finding).result = result

    def _fail(self, finding: Finding, error: Exception) -> None:
        if not isinstance(error, CannotFix | ApiError | StoreError):
            log.exception("A fix failed", extra={"workflow_id": self._subject.workflow_id})
            error = CannotFix(f"The fix failed with {type(error).__name__}. See the server's log.")
        finding.remedy = str(error)
