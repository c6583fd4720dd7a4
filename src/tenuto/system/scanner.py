"""The scanner, which only reads, and the fixer, which takes up what a scan has found.

Each is one activity whose progress is its report, so it goes on from there on any node. A report
moves past a finding only when it holds that finding, or names the kept page that does.
"""

from datetime import timedelta

import msgspec

from tenuto.core.builtin import SYSTEM
from tenuto.engine import kept
from tenuto.env import MINUTE
from tenuto.sdk.activities import activity
from tenuto.sdk.calls import persist
from tenuto.sdk.context import current_activity
from tenuto.sdk.failures import Failure
from tenuto.sdk.inside import current_run, start_child
from tenuto.sdk.kept import Kept
from tenuto.sdk.pace import Pace
from tenuto.sdk.retry import Retry
from tenuto.sdk.workflows import workflow
from tenuto.system.host import System
from tenuto.wire import lanes, limits, methods, scans
from tenuto.wire.errors import ApiError, NotFound
from tenuto.wire.methods import Method
from tenuto.wire.scans import AskPage, Examine, Finding, Report, Scope, Subject

_FOR_EVER = Retry(attempts=None, maximum=timedelta(minutes=1))
_LONGEST_STEP = 10 * MINUTE
_PAGES_A_SECOND = 4
_EVERYTHING = Scope()


@workflow(name=scans.SCANNER)
async def scanner(scope: Scope = _EVERYTHING) -> Report:
    report = await Steps.scan(scope)
    if scope.fix and report.total():
        fix = fixer.options(id=f"fix-{current_run().workflow_id}", on_parent_close="abandon")
        await start_child(fix, scope, report)
    return report


@workflow(name=scans.FIXER)
async def fixer(scope: Scope = _EVERYTHING, scan: Report | None = None) -> Report:
    return await Steps.fix(scope, scan or await Steps.latest_scan())


class Steps:
    def __init__(self, system: System) -> None:
        self._engine = system.engine
        self._client = system.client(SYSTEM)
        self._kept = Kept(self._client.call, self._engine.env)

    @activity(retry=_FOR_EVER)
    async def scan(self, scope: Scope) -> Report:
        report, pace = _resumed(scope), Pace(self._engine.env)
        rows = max(min(scope.rps // _PAGES_A_SECOND, limits.PAGE_RUNS), 1)
        while True:
            ask = AskPage(report.after, rows, scope.invariants, scope.domains)
            try:
                page = await self._call(methods.SCAN_PAGE, ask)
            except NotFound as error:
                raise Failure(str(error)) from None
            except ApiError:
                ask.goes_on = True
                page = await self._call(methods.SCAN_PAGE, ask)
            if page.last is None:
                return await self._finish(report)
            report.after = page.last
            await self._note(report, page.last.kind, page.checked, page.findings)
            await pace.spend(page.cost, scope.rps)

    @activity(retry=_FOR_EVER)
    async def latest_scan(self) -> Report:
        try:
            return msgspec.json.decode(
                await self._kept.result(await self._kept.latest_scan()), type=Report
            )
        except NotFound as error:
            raise Failure(str(error)) from None

    @activity(retry=_FOR_EVER)
    async def fix(self, scope: Scope, scan: Report) -> Report:
        report, pace = _resumed(scope), Pace(self._engine.env)
        report.scan = scan.run_id
        mode: scans.Mode = "dry run" if scope.dry_run else "fix"
        for page in range(report.taken[0], scan.pages):
            first = report.taken[1] if page == report.taken[0] else 0
            subjects = list((await self._subjects(scope, scan, page)).items())
            for number, (subject, domain) in enumerate(subjects[first:], first + 1):
                try:
                    request = Examine(subject, mode, scope.invariants)
                    findings = await self._call(methods.EXAMINE, request)
                except ApiError as error:
                    findings = [Finding(subject, domain, "all", "failed", str(error))]
                report.taken = (page, number)
                await self._note(report, subject.kind, 1, findings)
                await pace.spend(1, scope.rps)
        return await self._finish(report)

    async def _subjects(self, scope: Scope, scan: Report, page: int) -> dict[Subject, str]:
        """With their domains. Lanes come first, since a run's fix may need its lane."""
        try:
            found = await self._kept.findings(scan, page)
        except NotFound:
            raise Failure("The scan's findings have expired. Scan again.") from None
        found.sort(key=lambda each: not each.subject.workflow_id.startswith(lanes.PREFIX))
        return {
            each.subject: each.domain
            for each in found
            if (not scope.invariants or each.invariant in (*scope.invariants, "all"))
            and each.domain in (scope.domains or [each.domain])
        }

    async def _call[Q, R](self, method: Method[Q, R], request: Q) -> R:
        client = self._client
        return await persist(client.channel, client.env, method, request, MINUTE, _LONGEST_STEP)

    async def _note(
        self, report: Report, kind: scans.Kind, checked: int, findings: list[Finding]
    ) -> None:
        report.checked[kind] = report.checked.get(kind, 0) + checked
        for each in findings:
            counts = report.counts.setdefault(each.invariant, {})
            counts[each.result] = counts.get(each.result, 0) + 1
        if report.pages < limits.FINDING_PAGES:
            report.recent += findings
        else:
            report.left_out += len(findings)
        if len(report.recent) >= limits.PAGE_FINDINGS:
            await self._keep_page(report)
        current_activity().report(report)

    async def _keep_page(self, report: Report) -> None:
        data = msgspec.json.encode(report.recent)
        await kept.keep(self._engine, scans.FINDINGS, report.page_id(report.pages), data)
        report.pages, report.recent = report.pages + 1, []

    async def _finish(self, report: Report) -> Report:
        if report.recent:
            await self._keep_page(report)
        report.after, report.taken = None, (0, 0)
        return report


def _resumed(scope: Scope) -> Report:
    me = current_activity()
    report = me.progress(Report) or Report(scope, me.run_id)
    me.report(report)
    return report


def definitions(system: System) -> list[object]:
    return [scanner, fixer, Steps(system)]
