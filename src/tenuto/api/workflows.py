"""Starting, signalling, stopping and describing workflows."""

import contextlib

from tenuto.api import access, history, lanes
from tenuto.api.call import Call
from tenuto.core import builtin, checks, closing, describe, requests, starts
from tenuto.core.events import CorruptHistory
from tenuto.core.runs import Started
from tenuto.core.workflow import Turn, cancel_key, signal_key, start_key
from tenuto.engine.runs import Target
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, NotFound, ServiceBusy, WorkflowExists
from tenuto.wire.lanes import HEADER, NAME, PLACE
from tenuto.wire.messages import Outcome
from tenuto.wire.values import optional, recast

_HELD_BYTES = 16 * limits.KIB  # A larger request is not kept in memory while its run goes on.
_DEPRECATION = "domain-deprecation-workflow"  # Cadence's CLI starts it, and no crew here has it.


async def _start(call: Call, request: pb.StartWorkflowExecutionRequest) -> str:
    starts.check(request, call.engine.domains.search_kinds, call.limits)
    checks.uuid(request.request_id, "request id")
    if request.workflow_type.name == _DEPRECATION and call.domain.name == builtin.SYSTEM:
        raise BadRequest("This server has no deprecation workflow. Use `tenuto domain deprecate`.")
    target = Target(call.domain, request.workflow_id, "", start_key(request.request_id))
    if len(call.domain.sites) > 1:
        target.attribute = call.domain.attribute_in(request.active_cluster_selection_policy)
    run_id = await call.engine.runs.update(target, starts.start, request)
    if _may_queue(call, request):
        await lanes.placed(call, request.workflow_id, run_id)
    return run_id


def _may_queue(call: Call, request: pb.StartWorkflowExecutionRequest) -> bool:
    is_keyed = request.HasField("header") and HEADER in request.header.fields
    return is_keyed or (bool(call.domain.lanes) and request.workflow_type.name in call.domain.lanes)


async def start(
    call: Call, request: pb.StartWorkflowExecutionRequest
) -> pb.StartWorkflowExecutionResponse:
    return pb.StartWorkflowExecutionResponse(run_id=await _start(call, request))


async def execute(call: Call, request: pb.StartWorkflowExecutionRequest) -> Outcome:
    """Start a run and wait, as long as a history poll would, for it to close."""
    run_id = await _start(call, request)
    if call.rights:
        access.after_wait(call, call.rights)
    target = Target(call.domain, request.workflow_id, run_id, is_fenced=True)
    if request.ByteSize() < _HELD_BYTES:
        # It has started, and may even be in its archive by now, so the caller only asks again.
        with contextlib.suppress(ServiceBusy, NotFound, CorruptHistory):
            return Outcome(
                run_id, (await history.close_event(call, target, wait=True, alone=False))[1]
            )
    return Outcome(run_id, b"")


async def signal_with_start(
    call: Call, request: pb.SignalWithStartWorkflowExecutionRequest
) -> pb.SignalWithStartWorkflowExecutionResponse:
    spec = request.start_request
    starts.check(spec, call.engine.domains.search_kinds, call.limits)
    requests.check_signal(request.signal_name, request.signal_input, call.limits)
    target = Target(call.domain, spec.workflow_id, "", signal_key(spec.request_id))
    if len(call.domain.sites) > 1:
        target.attribute = call.domain.attribute_in(spec.active_cluster_selection_policy)
    run_id = await call.engine.runs.update(target, starts.signal_with_start, request)
    if _may_queue(call, spec):
        await lanes.placed(call, spec.workflow_id, run_id)
    return pb.SignalWithStartWorkflowExecutionResponse(run_id=run_id)


async def start_async(
    call: Call, request: pb.StartWorkflowExecutionAsyncRequest
) -> pb.StartWorkflowExecutionAsyncResponse:
    """A start costs no more than a queue's write would, so it needs no broker."""
    with contextlib.suppress(WorkflowExists):
        await _start(call, request.request)
    return pb.StartWorkflowExecutionAsyncResponse()


async def signal_with_start_async(
    call: Call, request: pb.SignalWithStartWorkflowExecutionAsyncRequest
) -> pb.SignalWithStartWorkflowExecutionAsyncResponse:
    with contextlib.suppress(WorkflowExists):
        await signal_with_start(call, request.request)
    return pb.SignalWithStartWorkflowExecutionAsyncResponse()


async def signal(
    call: Call, request: pb.SignalWorkflowExecutionRequest
) -> pb.SignalWorkflowExecutionResponse:
    requests.check_signal(request.signal_name, request.signal_input, call.limits)
    checks.length(request.request_id, "request id")
    checks.length(request.identity, "identity")
    target = call.run(request.workflow_execution, signal_key(request.request_id))
    event = recast(
        request,
        pb.WorkflowExecutionSignaledEventAttributes,
        input=optional(request, "signal_input"),
    )
    await call.engine.runs.update(target, requests.signal, target.run_id, event)
    return pb.SignalWorkflowExecutionResponse()


def _run_or_chain(
    call: Call,
    request: pb.RequestCancelWorkflowExecutionRequest | pb.TerminateWorkflowExecutionRequest,
    request_key: str = "",
) -> Target:
    checks.length(request.identity, "identity")
    target = call.run(request.workflow_execution, request_key)
    if request.first_execution_run_id:
        checks.uuid(request.first_execution_run_id, "first run id")
        target.run_id = ""
    return target


async def cancel(
    call: Call, request: pb.RequestCancelWorkflowExecutionRequest
) -> pb.RequestCancelWorkflowExecutionResponse:
    checks.length(request.request_id, "request id")
    checks.size(len(request.cause), "cause")
    target = _run_or_chain(call, request, cancel_key(request.request_id))
    event = recast(request, pb.WorkflowExecutionCancelRequestedEventAttributes)
    first_run_id = request.first_execution_run_id
    await call.engine.runs.update(target, requests.cancel, target.run_id, first_run_id, event)
    return pb.RequestCancelWorkflowExecutionResponse()


async def terminate(
    call: Call, request: pb.TerminateWorkflowExecutionRequest
) -> pb.TerminateWorkflowExecutionResponse:
    checks.size(len(request.reason) + len(request.details.data), "reason with its details")
    target = _run_or_chain(call, request)

    def transition(turn: Turn) -> None:
        run = requests.target(turn, target.run_id, request.first_execution_run_id)
        closing.terminate(turn, run, request.reason, optional(request, "details"), request.identity)

    await call.engine.runs.update(target, transition)
    return pb.TerminateWorkflowExecutionResponse()


async def _started_event(call: Call, execution: pb.WorkflowExecution) -> tuple[Target, Started]:
    runs, target = call.engine.runs, call.run(execution)
    target.run_id = await runs.update(target, lambda turn: turn.run(target.run_id).run_id)
    event = await (await runs.reader(target)).event(1)
    return target, event.workflow_execution_started_event_attributes


async def restart(
    call: Call, request: pb.RestartWorkflowExecutionRequest
) -> pb.RestartWorkflowExecutionResponse:
    checks.length(request.identity, "identity")
    runs = call.engine.runs
    base, started = await _started_event(call, request.workflow_execution)
    jitter = await runs.update(base, lambda turn: turn.run(base.run_id).live.jitter)
    current = Target(call.domain, base.workflow_id)
    run_id = await runs.update(current, starts.restart, started, jitter, request.identity)
    await lanes.placed(call, base.workflow_id, run_id)
    return pb.RestartWorkflowExecutionResponse(run_id=run_id)


async def describe_run(
    call: Call, request: pb.DescribeWorkflowExecutionRequest
) -> pb.DescribeWorkflowExecutionResponse:
    target, started = await _started_event(call, request.workflow_execution)
    runs = call.engine.runs
    response = await runs.update(target, describe.describe, target.run_id, started)
    info = response.workflow_execution_info
    is_pending = info.execution_status == pb.WORKFLOW_EXECUTION_STATUS_PENDING
    if is_pending and (waits := await runs.update(target, lanes.waits_in, target.run_id)):
        info.partition_config.update(
            {NAME: waits[0], PLACE: str(await lanes.position(call, *waits))}
        )
    return response
