"""A worker's answers to decision tasks."""

from tenuto.api import history, polls
from tenuto.api.call import Call
from tenuto.core import checkpoints, checks, completion, decisions, events
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.wire import pb
from tenuto.wire.messages import Checkpoint, DecisionTask
from tenuto.wire.values import timestamp


async def _complete(
    call: Call, request: pb.RespondDecisionTaskCompletedRequest
) -> tuple[DecisionTask | None, completion.Completed]:
    checks.length(request.identity, "identity")
    checks.length(request.binary_checksum, "binary checksum")
    checks.length(request.sticky_attributes.worker_task_list.name, "sticky task list")
    checks.size(len(request.execution_context), "execution context")
    done = await call.engine.runs.update(
        call.task(), completion.complete, call.token, request, call.caller.link, call.rights
    )
    if done.answers_count and call.token.run_id in call.engine.queries.riding:
        call.engine.queries.unload(call.token.run_id, request.task_token, request.query_results)
    if done.next_decision is None:
        return None, done
    return await history.with_history(call, done.next_decision), done


async def decide(
    call: Call, request: pb.RespondDecisionTaskCompletedRequest
) -> DecisionTask | None:
    return (await _complete(call, request))[0]


async def checkpoint(call: Call, request: Checkpoint) -> bool:
    if call.engine.queries.wants_decision(call.token.run_id, request.task_token):
        return False
    return await call.engine.runs.update(call.task(), checkpoints.save, call.token, request)


async def completed(
    call: Call, request: pb.RespondDecisionTaskCompletedRequest
) -> pb.RespondDecisionTaskCompletedResponse:
    following, done = await _complete(call, request)
    return pb.RespondDecisionTaskCompletedResponse(
        decision_task=polls.decision_response(following) if following else None,
        activities_to_dispatch_locally={
            activity_id: pb.ActivityLocalDispatchInfo(
                activity_id=activity_id,
                task_token=task.token,
                scheduled_time=timestamp(task.first_scheduled_at),
                scheduled_time_of_this_attempt=timestamp(task.scheduled_at),
                started_time=timestamp(task.started_at),
            )
            for activity_id, task in done.local_activities.items()
        },
    )


async def failed(
    call: Call, request: pb.RespondDecisionTaskFailedRequest
) -> pb.RespondDecisionTaskFailedResponse:
    checks.length(request.identity, "identity")
    checks.length(request.binary_checksum, "binary checksum")
    checks.enum(request.cause, pb.DecisionTaskFailedCause, "cause")

    def transition(turn: Turn) -> None:
        run, decision = decisions.claim(turn, call.token)
        details, checksum = request.details.data, request.binary_checksum
        decisions.fail(turn, run, decision, request.cause, details, request.identity, checksum)

    await call.engine.runs.update(call.task(), transition)
    return pb.RespondDecisionTaskFailedResponse()


async def hold(call: Call, token: bytes) -> bool:
    """Wait while a decision runs local activities. Says whether anything waits for its end."""

    def should_end(run: Run) -> bool:
        if decisions.matching(run, call.token) is None:
            return True
        if run.live.pause:  # No decision would follow, and the step in hand would be cut off.
            return events.is_congested(run)
        return bool(run.buffer) or call.engine.queries.wants_decision(run.run_id, token)

    runs = call.engine.runs
    await runs.until(call.task(), should_end, min(call.limits.history_poll, call.timeout // 2))
    return await runs.update(call.task(), lambda turn: should_end(turn.run(call.token.run_id)))


async def reset_sticky(
    call: Call, request: pb.ResetStickyTaskListRequest
) -> pb.ResetStickyTaskListResponse:
    target = call.run(request.workflow_execution)
    await call.engine.runs.update(target, lambda turn: decisions.unstick(turn.run(target.run_id)))
    return pb.ResetStickyTaskListResponse()
