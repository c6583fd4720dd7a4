"""Queries, and workers' answers to those that came as tasks of their own."""

from tenuto.api import history, lanes
from tenuto.api.call import Call
from tenuto.core import checks, diagnostics
from tenuto.core.run import Run
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target
from tenuto.env import MILLISECOND, SECOND
from tenuto.wire import limits, pb, reserved
from tenuto.wire.errors import DeadlineExceeded, QueryFailed
from tenuto.wire.messages import Question

_MARGIN = 100 * MILLISECOND  # So that the caller hears the cause, and not only its own deadline.


def _has_decided(run: Run) -> bool:
    return run.facts.previous_started_id > 0


async def query(call: Call, request: pb.QueryWorkflowRequest) -> pb.QueryWorkflowResponse:
    target = call.run(request.workflow_execution)
    deadline = call.engine.env.clock.now() + call.timeout - _MARGIN
    strong = request.query_consistency_level == pb.QUERY_CONSISTENCY_LEVEL_STRONG
    follows = strong and not target.run_id
    while True:
        response = await _ask(call, request, target, deadline)
        heir = await call.engine.runs.update(target, _heir, target.run_id) if follows else ""
        if not heir:
            return response
        target.run_id = heir


def _heir(turn: Turn, run_id: str) -> str:
    """The next run, if signals that came before the query may have passed to it."""
    run = turn.run(run_id)
    was_reset = run.facts.status == pb.WORKFLOW_EXECUTION_CLOSE_STATUS_TERMINATED
    return run.live.successor if run.live.passed_signals or was_reset else ""


async def _ask(
    call: Call, request: pb.QueryWorkflowRequest, target: Target, deadline: int
) -> pb.QueryWorkflowResponse:
    asked, condition = request.query, request.query_reject_condition
    checks.name(asked.query_type, "query type")
    checks.size(len(asked.query_args.data), "query's input")
    engine = call.engine

    def look(turn: Turn) -> tuple[int, bool, bool]:
        run = turn.run(target.run_id)
        target.run_id = run.run_id
        if run.live.pause and run.open and not (_has_decided(run) or run.in_flight):
            raise QueryFailed("The run was paused before its first decision.")
        return run.facts.status, _has_decided(run), run.decision is not None

    status, decided, deciding = await engine.runs.update(target, look)
    if not (status or deciding) and (
        waits := await engine.runs.update(target, lanes.waits_in, target.run_id)
    ):
        place = await lanes.position(call, *waits)
        raise QueryFailed(f"The run is waiting in lane {waits[0]!r}, at place {place}.")
    if not decided and deciding:
        wait = max(call.timeout - SECOND, min(SECOND, call.timeout - _MARGIN))
        await engine.queries.until_decided(target, lambda r: _has_decided(r) or not r.open, wait)
        status, decided, deciding = await engine.runs.update(target, look)
    if status and (
        condition == pb.QUERY_REJECT_CONDITION_NOT_OPEN
        or (
            condition == pb.QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY
            and status != pb.WORKFLOW_EXECUTION_CLOSE_STATUS_COMPLETED
        )
    ):
        return pb.QueryWorkflowResponse(query_rejected={"close_status": status})
    if status and asked.query_type == diagnostics.QUERY and call.domain.name == diagnostics.DOMAIN:
        _, closing = await history.close_event(call, target, wait=False)
        event = pb.History.FromString(closing).events[0]
        report = event.workflow_execution_completed_event_attributes.result
        return pb.QueryWorkflowResponse(query_result=report)
    if not decided:
        why = "closed first" if status else "has no worker yet" if deciding else "has yet to begin"
        raise QueryFailed(
            "workflow must handle at least one decision task before it can be queried, "
            f"and this one {why}"
        )

    arguments = asked.query_args.data if asked.HasField("query_args") else None
    strong = request.query_consistency_level == pb.QUERY_CONSISTENCY_LEVEL_STRONG
    result = await engine.queries.ask(
        target, Question(asked.query_type, arguments), strong=strong, deadline=deadline
    )
    if result.result_type != pb.QUERY_RESULT_TYPE_ANSWERED:
        raise QueryFailed(result.error_message)  # cadence-web reads the query types out of it.
    if strong and result.error_message == reserved.BEHIND:
        await engine.runs.until(target, lambda run: not run.open, deadline - engine.env.clock.now())
        if await engine.runs.update(target, lambda turn: turn.run(target.run_id).open):
            raise DeadlineExceeded("The run is still draining, with signals for its next run.")
    if len(result.answer.data) > limits.PAYLOAD_BYTES:
        raise QueryFailed(f"The answer is above the limit of {limits.PAYLOAD_BYTES} bytes.")
    return pb.QueryWorkflowResponse(
        query_result=result.answer if result.HasField("answer") else None
    )


async def answered(
    call: Call, request: pb.RespondQueryTaskCompletedRequest
) -> pb.RespondQueryTaskCompletedResponse:
    token = call.token
    call.engine.queries.answer((token.domain_id, token.workflow_id), token.attempt, request.result)
    return pb.RespondQueryTaskCompletedResponse()
