"""Updates: a worker validates one, it enters history, and its caller waits for its outcome."""

from tenuto.api import queries
from tenuto.api.call import Call
from tenuto.core import checks, requests, updates
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target
from tenuto.wire import pb, reserved
from tenuto.wire.errors import AlreadyCompleted
from tenuto.wire.messages import Update, UpdateOutcome


def _left(call: Call, deadline: int) -> int:
    return max(deadline - call.engine.env.clock.now(), 0)


def _hold(call: Call, deadline: int) -> int:
    return min(call.limits.history_poll, _left(call, deadline) // 2)


def _can_answer(run: Run) -> bool:
    return (
        run.facts.previous_started_id > 0 and not (run.queued or run.live.pause)
    ) or not run.open


async def update(call: Call, request: Update) -> UpdateOutcome | None:
    """None while there is no outcome yet. The same request then goes on waiting."""
    name, data = reserved.update_signal(request.id, request.name), pb.Payload(data=request.input)
    checks.name(request.id, "update id")
    checks.length(request.identity, "identity")
    requests.check_signal(name, data, call.limits)
    execution, key = pb.WorkflowExecution(workflow_id=request.workflow_id), updates.key(request.id)
    runs, current = call.engine.runs, call.run(execution, key)
    deadline = call.engine.env.clock.now() + call.timeout

    def taker(turn: Turn) -> str:
        if not (run_id := turn.workflow.seen(key)):
            turn.open_run()
        return run_id or ""

    if not await runs.update(current, taker):
        await runs.until(call.run(execution), _can_answer, _hold(call, deadline))
        if not await runs.update(current, lambda turn: _can_answer(turn.run())):
            return None
        validation = pb.QueryWorkflowRequest(
            workflow_execution=execution,
            query=pb.WorkflowQuery(query_type=name, query_args=data),
            query_consistency_level=pb.QUERY_CONSISTENCY_LEVEL_STRONG,
        )
        call.timeout = _left(call, deadline)
        objection = (await queries.query(call, validation)).query_result.data
        # It may object only because a twin of this request has taken effect meanwhile.
        if objection and not await runs.update(current, taker):
            return UpdateOutcome(reserved.UPDATE_REJECTED, objection)
        signaled = pb.WorkflowExecutionSignaledEventAttributes(
            signal_name=name,
            input=data,
            identity=request.identity,
            request_id=updates.request_id(request.id),
        )
        await runs.update(current, requests.signal, "", signaled)
    # After a reset the current run has it too, and its outcome there is the one that holds.
    run_id = await runs.update(
        current, lambda turn: updates.in_current(turn, request.id) or taker(turn)
    )
    target = Target(call.domain, request.workflow_id, run_id)
    return await _outcome(call, target, request.id, deadline)


async def _outcome(
    call: Call, target: Target, update_id: str, deadline: int
) -> UpdateOutcome | None:
    runs = call.engine.runs
    while target.run_id:
        hold = _hold(call, deadline)
        await runs.until(target, lambda run: not updates.is_pending(run, update_id), hold)
        standing = await runs.update(target, updates.standing, target.run_id, update_id)
        if standing.marker_id:
            event = await (await runs.reader(target)).event(standing.marker_id)
            marker = event.marker_recorded_event_attributes
            return UpdateOutcome(f"{marker.marker_name.partition(':')[0]}:", marker.details.data)
        if standing.is_pending:
            return None
        target.run_id = standing.successor
    raise AlreadyCompleted(f"The run closed before it had finished update {update_id!r}.")
