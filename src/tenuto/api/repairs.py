"""Calls for a run that has gone wrong: diagnose it, reset it, or offer its tasks again."""

import contextlib

from tenuto.api import lanes, task_lists
from tenuto.api.call import Call
from tenuto.core import checks, diagnostics, domains, keeping, rebuilding
from tenuto.core.workflow import Turn
from tenuto.engine.matching import queue_name
from tenuto.engine.runs import Target
from tenuto.env import DAY
from tenuto.wire import pb
from tenuto.wire.errors import DomainExists
from tenuto.wire.messages import Repeat
from tenuto.wire.values import duration


def _base(call: Call, request: pb.ResetWorkflowExecutionRequest) -> Target:
    checks.length(request.request_id, "request id")
    checks.size(len(request.reason), "reason")
    return call.run(request.workflow_execution)


async def reset(
    call: Call, request: pb.ResetWorkflowExecutionRequest
) -> pb.ResetWorkflowExecutionResponse:
    run_id = await call.engine.resets.reset(_base(call, request), request)
    await lanes.placed(call, request.workflow_execution.workflow_id, run_id)
    return pb.ResetWorkflowExecutionResponse(run_id=run_id)


async def preview_reset(call: Call, request: pb.ResetWorkflowExecutionRequest) -> list[Repeat]:
    return await call.engine.resets.preview(_base(call, request), request)


async def refresh(
    call: Call, request: pb.RefreshWorkflowTasksRequest
) -> pb.RefreshWorkflowTasksResponse:
    target = call.run(request.workflow_execution)

    def requeue(turn: Turn) -> str:
        run = turn.run(target.run_id)
        rebuilding.requeue(run)
        return run.run_id

    target.run_id = await call.engine.runs.update(target, requeue)
    await call.engine.wake(target)
    return pb.RefreshWorkflowTasksResponse()


async def diagnose(
    call: Call, request: pb.DiagnoseWorkflowExecutionRequest
) -> pb.DiagnoseWorkflowExecutionResponse:
    engine, target = call.engine, call.run(request.workflow_execution)

    polled = await task_lists.polled(engine, f"{call.domain.id}/")

    def pollers(name: str, for_activities: bool) -> int:
        queue = queue_name(call.domain.id, "activity" if for_activities else "decision", name)
        return len(polled[queue].pollers) if queue in polled else 0

    def extent(turn: Turn) -> tuple[str, int]:
        run = turn.run(target.run_id)
        return run.run_id, run.facts.next_event_id

    diagnosis = diagnostics.Diagnosis(pollers)
    target.run_id, end_id = await engine.runs.update(target, extent)
    async for page in (await engine.runs.reader(target)).events(end_id):
        diagnosis.take(page)

    # Cadence's tools look for the report in this domain, whatever the response says.
    system = pb.RegisterDomainRequest(
        name=diagnostics.DOMAIN, workflow_execution_retention_period=duration(DAY)
    )
    with contextlib.suppress(DomainExists):
        await engine.domains.register(domains.register(system, engine.env.new_id(), engine.group))
    report_id = diagnostics.workflow_id(call.domain.id, target.run_id)
    keeper = Target(engine.domains.named(diagnostics.DOMAIN), report_id)
    run_id = await engine.afar.update(keeper, keeping.keep, diagnostics.TYPE, diagnosis.report())
    return pb.DiagnoseWorkflowExecutionResponse(
        domain=diagnostics.DOMAIN,
        diagnostic_workflow_execution={"workflow_id": keeper.workflow_id, "run_id": run_id},
    )
