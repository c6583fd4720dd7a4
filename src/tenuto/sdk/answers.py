"""Answers queries from a run's state in memory."""

import asyncio
import inspect
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from tenuto.sdk import payloads
from tenuto.sdk.execution import Execution
from tenuto.wire import limits, pb
from tenuto.wire.messages import Question

STACK_TRACE = "__stack_trace"
QUERY_TYPES = "__query_types"


def failed(message: str) -> pb.WorkflowQueryResult:
    text = message[:16_000].encode(errors="backslashreplace").decode()
    return pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_FAILED, error_message=text)


def answer(execution: Execution, question: Question) -> pb.WorkflowQueryResult:
    handlers = execution.kind.queries
    names = sorted([STACK_TRACE, QUERY_TYPES, *handlers])
    if question.name not in names:
        # cadence-web looks for this spelling.
        return failed(f"There is no query {question.name!r}. KnownQueryTypes=[{' '.join(names)}]")
    try:
        if handler := handlers.get(question.name):
            args, kwargs = handler.shape.decode_arguments(question.arguments or b"")
            value = execution.loop.observe(
                lambda: handler.function(execution.instance, *args, **kwargs)
            )
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError("A query cannot call an activity.")
        else:
            value = names if question.name == QUERY_TYPES else _stack_trace(execution)
        data = payloads.encode(value)
        if len(data) > limits.PAYLOAD_BYTES:
            return failed(f"The answer is above the limit of {limits.PAYLOAD_BYTES} bytes.")
    except Exception as error:
        return failed(f"Query {question.name} raised {type(error).__name__}: {error}")
    return pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_ANSWERED, answer={"data": data})


def _stack_trace(execution: Execution) -> str:
    """Where each of the workflow's tasks is waiting."""
    stacks = [
        "".join(traceback.StackSummary.extract(_own_frames(task)).format())
        for task in execution.loop.tasks
        if not task.done()
    ]
    return "\n".join(filter(None, stacks))


def _own_frames(task: asyncio.Task[Any]) -> Iterator[tuple[FrameType, int]]:
    waiting: Any = task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("asyncio", "tenuto"):
            yield frame, frame.f_lineno
        waiting = waiting.cr_await
