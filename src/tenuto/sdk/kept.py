"""Reads what the server's own runs have to show: their progress, and their results."""

import msgspec

from tenuto.core.builtin import SYSTEM
from tenuto.env import Env
from tenuto.sdk import failures
from tenuto.sdk.claims import ServerBlobs
from tenuto.sdk.client import make_codec
from tenuto.sdk.codec import Payloads
from tenuto.sdk.remote import Call, RemoteRun
from tenuto.wire import methods, pb
from tenuto.wire.errors import NotFound
from tenuto.wire.scans import FIXER, SCANNER, Finding, Report


class Job(msgspec.Struct):
    info: pb.WorkflowExecutionInfo
    progress: bytes = b""  # The latest, or its result.
    trouble: str = ""  # Why it ended without a result, or why its work is being tried again.


class Kept:
    def __init__(self, call: Call, env: Env, domain: str = SYSTEM) -> None:
        self._call = call
        self._domain = domain
        self._codec = make_codec(Payloads(), domain, ServerBlobs(call, domain), env)

    def _run(self, workflow_id: str, run_id: str = "") -> RemoteRun:
        return RemoteRun(self._call, self._domain, workflow_id, run_id)

    async def result(self, workflow_id: str) -> bytes:
        close = await self._run(workflow_id).close()
        if not isinstance(close, pb.WorkflowExecutionCompletedEventAttributes):
            raise NotFound(f"Workflow {workflow_id!r} has no result.")
        return await self._codec.decode(close.result.data)

    async def job(self, workflow_id: str) -> Job:
        found = await self._run(workflow_id).describe()
        job = Job(found.workflow_execution_info)
        for pending in found.pending_activities:
            failure = pending.last_failure
            job.progress = await self._codec.decode(pending.heartbeat_details.data)
            if pending.state == pb.PENDING_ACTIVITY_STATE_SCHEDULED:
                job.trouble = failures.Report.parse(failure.reason, failure.details).message
        if job.info.close_status:
            close = await self._run(workflow_id, job.info.workflow_execution.run_id).close()
            if isinstance(close, pb.WorkflowExecutionCompletedEventAttributes):
                job.progress = await self._codec.decode(close.result.data)
            else:
                job.trouble = failures.closing_error(workflow_id, close).message
        return job

    async def _latest(self, query: str, count: int) -> list[str]:
        request = pb.ListWorkflowExecutionsRequest(domain=SYSTEM, query=query, page_size=count)
        page = await self._call(methods.LIST, request)
        return [info.workflow_execution.workflow_id for info in page.executions]

    async def passes(self, count: int) -> list[tuple[Job, Report | None]]:
        """The latest scans and fixes."""
        ids = await self._latest(f"WorkflowType = '{SCANNER}' OR WorkflowType = '{FIXER}'", count)
        return [await self.report(each) for each in ids]

    async def latest_scan(self) -> str:
        if ids := await self._latest(f"WorkflowType = '{SCANNER}' AND CloseStatus = 0", 1):
            return ids[0]
        raise NotFound("No scan has finished lately. Run: tenuto admin database scan")

    async def report(self, workflow_id: str) -> tuple[Job, Report | None]:
        """There is none at its very beginning, nor once it has been stopped."""
        job = await self.job(workflow_id)
        if job.info.type.name not in (SCANNER, FIXER):
            raise NotFound(f"{workflow_id!r} is neither a scan nor a fix.")
        return job, msgspec.json.decode(job.progress or b"null", type=Report | None)

    async def findings(self, report: Report, page: int) -> list[Finding]:
        """The page after its last has those that are not kept yet."""
        if page >= report.pages:
            return report.recent if page == report.pages else []
        return msgspec.json.decode(await self.result(report.page_id(page)), type=list[Finding])
