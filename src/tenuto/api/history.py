"""Pages and long polls of history. A decision task's token is redeemed here too."""

from google.protobuf.message import DecodeError

from tenuto.api.call import Call
from tenuto.core import tokens
from tenuto.core.decisions import Started
from tenuto.core.run import Run
from tenuto.core.tokens import PageToken
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target
from tenuto.env import MILLISECOND
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest, DeadlineExceeded
from tenuto.wire.messages import DecisionTask
from tenuto.wire.values import page_size

_MARGIN = 50 * MILLISECOND


def _hold(call: Call) -> int:
    if call.timeout < _MARGIN:
        raise DeadlineExceeded("The call's deadline is too near for a long poll.")
    return min(call.limits.history_poll, call.timeout - _MARGIN)


def _position(turn: Turn, run_id: str) -> tuple[str, int, bool]:
    """The run's id, the end of its history, and whether it is open."""
    run = turn.run(run_id)
    return run.run_id, run.facts.next_event_id, not run.facts.status


def _is_closed(run: Run) -> bool:
    return run.facts.status != 0


async def close_event(
    call: Call, target: Target, *, wait: bool, alone: bool = True
) -> tuple[str, bytes]:
    """The run's id, and a `History` that ends in its close event, or is empty while it is open."""
    runs = call.engine.runs
    if wait:
        await runs.until(target, _is_closed, _hold(call))
    target.run_id, end_id, is_open = await runs.update(target, _position, target.run_id)
    if is_open:
        return target.run_id, b""
    reader = await runs.reader(target)
    if not alone and reader.tail and len(data := reader.tail[-1].data) <= limits.KIB:
        return target.run_id, data  # Which saves parsing it.
    return target.run_id, (await reader.page(end_id - 1, end_id))[0]


async def with_history(call: Call, started: Started) -> DecisionTask:
    task, token = started.task, started.history
    reader = await call.engine.runs.reader(Target(call.domain, task.workflow_id, task.run_id))
    task.history_size = reader.size
    if task.started_id and task.run_id in call.engine.queries.riding:
        call.engine.queries.load(task)
        if not call.caller.answers_on_decisions:
            task.queries = {}  # Left unanswered, they go directly once this decision completes.
    task.history, token.next_id = await reader.page(token.next_id, token.end_id)
    if token.next_id < token.end_id:
        task.next_page = tokens.PAGE.encode(token)
    elif token.transient:
        task.history += token.transient
    return task


async def get(
    call: Call, request: pb.GetWorkflowExecutionHistoryRequest
) -> pb.GetWorkflowExecutionHistoryResponse:
    target, wait = call.run(request.workflow_execution), request.wait_for_new_event
    token = None
    if request.next_page_token:
        token = tokens.PAGE.decode(request.next_page_token, "page token")
        if target.run_id not in ("", token.run_id):
            raise BadRequest(f"The page token is for another run than {target.run_id}.")
        target.run_id = token.run_id

    if request.history_event_filter_type == pb.EVENT_FILTER_TYPE_CLOSE_EVENT:
        run_id, data = await close_event(call, target, wait=wait)
        token = PageToken(run_id, 1, 1) if wait and not data else None
    else:
        size = page_size(request.page_size, limits.PAGE_EVENTS)
        data, token = await _page(call, target, token, size, wait)

    response = pb.GetWorkflowExecutionHistoryResponse(
        history=pb.History(),  # Go reads it unchecked, so it is present even when empty.
        next_page_token=tokens.PAGE.encode(token) if token else b"",
    )
    try:
        response.history.MergeFromString(data)
    except DecodeError:
        raise BadRequest("The page token is malformed.") from None
    return response


async def _page(
    call: Call, target: Target, token: PageToken | None, size: int, wait: bool
) -> tuple[bytes, PageToken | None]:
    runs = call.engine.runs
    if wait and token and token.next_id >= token.end_id:
        seen = token.next_id
        await runs.until(
            target, lambda run: run.facts.next_event_id > seen or _is_closed(run), _hold(call)
        )
    target.run_id, end_id, is_open = await runs.update(target, _position, target.run_id)
    token = token or PageToken(target.run_id, 1, end_id)
    if max(token.next_id, token.end_id) > end_id:
        raise BadRequest("The page token points past the end of the history.")
    if wait:
        token.end_id = end_id
    data, token.next_id = await (await runs.reader(target)).page(token.next_id, token.end_id, size)
    if token.next_id < token.end_id or (wait and is_open):
        return data, token
    return data + token.transient, None
