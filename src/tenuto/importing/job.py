"""An import from end to end: copy, verify, release.

It keeps no state of its own, so a later one simply goes on from what the target has. If the
verification finds that nobody has used any run since it was copied, then all the copies show the
source at one moment, and no message between them can be lost.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from tenuto.env import SECOND
from tenuto.importing import settings
from tenuto.importing.report import DIVERGED, NOT_COPIED, Problem, Report
from tenuto.importing.runs import Copier, Outcome, Result, Unfit
from tenuto.importing.sides import RunKey, Side
from tenuto.wire import methods, pb
from tenuto.wire.errors import ApiError, NotFound
from tenuto.wire.imports import ImportDomain, Kin, Step

type Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a label and a total, which is zero if unknown, and yields the way to count work as done."""

_AT_ONCE = 32
_WEIGHTS: tuple[Result, ...] = ("unchanged", "updated", "copied", "kept")


@dataclass(slots=True)
class _Seen:
    """All that stays in memory of a run."""

    result: Result
    is_open: bool
    is_held: bool
    is_final: bool  # Nothing can happen to it at the source.


@dataclass
class Job:
    source: Side
    target: Side
    is_dry: bool = False
    progress: Progress = lambda _label, _total: contextlib.nullcontext(lambda _: None)
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self._copier = Copier(self.source, self.target, self.is_dry)
        self._record = b""
        self._seen: dict[RunKey, _Seen] = {}
        self._problems: dict[RunKey, list[str]] = {}
        self._unsettled: set[RunKey] = set()
        self._failed: dict[RunKey, bool] = {}  # Whether a copy of it is held here.

    async def bring(self, patience: int) -> None:
        """Copy and verify. What is copied stays held."""
        await self._step("check" if self.is_dry else "begin")
        await settings.copy_attributes(self.source, self.target, self.report, is_dry=self.is_dry)
        await self._pass("Reading" if self.is_dry else "Copying", is_check=False)
        await settings.copy_schedules(self.source, self.target, self.report, is_dry=self.is_dry)
        if not self.is_dry:
            await self._settle(patience)
            self._problems.clear()
            await self._pass("Verifying", is_check=True)  # It also copies what it finds.
        self._sum_up()

    async def _settle(self, patience: int) -> None:
        """Wait for the source to time out the decisions of stopped workers, and to send signals."""
        env = self.source.env
        until = env.clock.now() + patience
        while self._unsettled and env.clock.now() < until:
            await env.sleep(SECOND)
            await self._visit("Waiting for decisions", sorted(self._unsettled), is_check=False)

    async def release(self) -> None:
        async def one(key: RunKey) -> None:
            await self._copier.ask(key, "release")
            self.report.held -= 1
            self.report.released += 1

        await self._step("release")
        held = self._releasable()
        held.sort(key=lambda key: not self._seen[key].is_open)
        await self._each("Releasing", held, one)

    def advice(self) -> str:
        """The way on for the runs that problems leave held."""
        report, said = self.report, []
        if self.is_dry or not report.held:
            return ""
        lasting = [problem.is_lasting for problem in report.problems]
        if not all(lasting):
            said.append("Stop what still uses the source, and import again.")
        if any(lasting) and not report.released and self._releasable():
            when = "If only runs that were not copied remain, import" if said else "Import"
            said.append(f"{when} with --force to release the other runs.")
        elif any(lasting):
            said.append("A run that could not be copied stays held until an import can copy it.")
        return " ".join(said)

    def _releasable(self) -> list[RunKey]:
        """The copy of a run that failed may be behind its source, so it stays held."""
        return [key for key, seen in self._seen.items() if seen.is_held and key not in self._failed]

    async def _step(self, step: Step) -> None:
        if not self._record:
            request = pb.DescribeDomainRequest(name=self.source.domain)
            try:  # Only once, so that a wrong address is reported at once.
                call = self.source.channel.call
                found = await call(methods.DESCRIBE_DOMAIN, request, self.source.timeout)
            except NotFound:
                raise NotFound(f"The source has no domain {self.source.domain!r}.") from None
            self._record = found.domain.SerializeToString()
        for remark in await self.target.call(
            methods.IMPORT_DOMAIN, ImportDomain(self._record, step)
        ):
            self.report.remark(remark)

    async def _listed(self, side: Side, *, closed: bool) -> dict[RunKey, None]:
        try:
            with self.progress("Listing runs", 0):
                return {key: None async for key in side.runs(closed=closed)}
        except NotFound:
            if self.is_dry and side is self.target:
                return {}
            raise

    async def _pass(self, label: str, *, is_check: bool) -> None:
        # A run that is open here goes first: it has to close before another of its id can come.
        first = await self._listed(self.target, closed=False)
        # Open ones are listed before closed ones, or a run could slip between the two.
        keys = await self._listed(self.source, closed=False)
        running = {workflow_id for workflow_id, _ in keys}
        keys |= await self._listed(self.source, closed=True)
        keys |= dict.fromkeys(self._failed)  # Their kin may be final, and not name them again.
        if not is_check:
            keys |= await self._listed(self.target, closed=True)  # They may still be held.
        kin = await self._visit(f"{label} known runs", first, is_check=is_check)
        rest = [key for key in keys if key not in first and not self._is_final(key)]
        kin += await self._visit(f"{label} runs", rest, is_check=is_check)
        keys |= first
        while kin:
            found = await self._find(kin, running)
            missed = [key for key in found if key not in keys and not self._is_final(key)]
            keys |= found
            kin = await self._visit(f"{label} unlisted runs", missed, is_check=is_check)

    def _is_final(self, key: RunKey) -> bool:
        return key in self._seen and self._seen[key].is_final

    async def _find(self, kin: list[tuple[RunKey, Kin]], running: set[str]) -> dict[RunKey, None]:
        """Listings lag, so the runs that others name are looked for too."""
        found: dict[RunKey, None] = {}

        async def one(pair: tuple[RunKey, Kin]) -> None:
            key, other = pair
            name = other.workflow_id, other.run_id
            if other.domain != self.source.domain:
                if await self.target.info(name, other.domain) is None:
                    there = await self.source.info(name, other.domain)
                    if other.is_awaited or (there is not None and not there.close_status):
                        whom = f"Its parent or child {other.workflow_id}"
                        self._note(key, f"{whom} is not here. Import {other.domain} too.")
            elif other.run_id:
                found[name] = None
            elif info := await self.source.info(name, other.domain):
                found[other.workflow_id, info.workflow_execution.run_id] = None
            elif other.is_awaited:
                self._note(key, f"Its child {other.workflow_id} is not at the source.")

        def is_listed(other: Kin) -> bool:
            is_ours = other.domain == self.source.domain
            return is_ours and not other.run_id and other.workflow_id in running

        await self._each("Looking for kin", [pair for pair in kin if not is_listed(pair[1])], one)
        return found

    async def _visit(
        self, label: str, keys: Collection[RunKey], *, is_check: bool
    ) -> list[tuple[RunKey, Kin]]:
        kin: list[tuple[RunKey, Kin]] = []

        async def one(key: RunKey) -> None:
            self._unsettled.discard(key)
            self._failed.pop(key, None)
            try:
                outcome = await self._copier.sync(key)
            except (Unfit, ApiError) as error:
                if isinstance(error, ApiError) and error.retryable:
                    raise
                self._note(key, f"{NOT_COPIED} {error}")
                self._failed[key] = await self._copier.is_held(key)
            else:
                kin.extend((key, other) for other in outcome.copy.kin)
                self._judge(key, outcome, is_check=is_check)

        await self._each(label, keys, one)
        return kin

    def _judge(self, key: RunKey, outcome: Outcome, *, is_check: bool) -> None:
        copy, result = outcome.copy, outcome.result
        if result == "gone" or copy.state == "own":
            self._seen.pop(key, None)
            return
        self.report.events += outcome.events
        if result == "kept" and outcome.was_used:
            why = copy.refusal or "It has also moved here."
            self._note(key, f"{DIVERGED} {why}")
        elif is_check and outcome.was_used:
            self._note(key, "It moved at the source during the import.")
        is_held = copy.state == "held"
        if is_held and copy.gaps:
            self._unsettled.add(key)
            self._problems.setdefault(key, []).extend(copy.gaps)
        for remark in copy.remarks if result != "unchanged" else ():
            self.report.remark(remark)
        if earlier := self._seen.get(key):
            result = max(result, earlier.result, key=_WEIGHTS.index)
        is_final = copy.is_closed and copy.stamp is not None
        self._seen[key] = _Seen(result, outcome.is_open, is_held, is_final)

    def _note(self, key: RunKey, problem: str) -> None:
        self._problems.setdefault(key, []).append(problem)

    def _sum_up(self) -> None:
        report, seen = self.report, self._seen.values()
        for result, count in Counter(each.result for each in seen).items():
            setattr(report, result, count)
        report.open = sum(each.is_open for each in seen)
        report.closed = len(seen) - report.open
        report.held = len(self._releasable()) + sum(self._failed.values())
        report.problems += sorted(
            Problem(*key, problem) for key, found in self._problems.items() for problem in found
        )

    async def _each[T](
        self, label: str, items: Collection[T], work: Callable[[T], Awaitable[None]]
    ) -> None:
        if not items:
            return
        rest = iter(items)

        async def worker() -> None:
            for item in rest:
                await work(item)
                advance(1)

        with self.progress(label, len(items)) as advance:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(_AT_ONCE, len(items))):
                        group.create_task(worker())
            except* ApiError as failed:
                raise failed.exceptions[0] from None
