"""Answers queries from a run's state in memory."""

import inspect

from tenuto.sdk import payloads, sites
from tenuto.sdk.execution import Execution
from tenuto.wire import pb, reserved
from tenuto.wire.messages import Question

STACK_TRACE = "__stack_trace"
QUERY_TYPES = "__query_types"


def failed(message: str) -> pb.WorkflowQueryResult:
    text = message[:16_000].encode(errors="backslashreplace").decode()
    return pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_FAILED, error_message=text)


def answer(execution: Execution, question: Question) -> pb.WorkflowQueryResult:
    result = _answer(execution, question)
    if execution.handling.held and not result.error_message:
        result.error_message = reserved.BEHIND
    return result


def _answer(execution: Execution, question: Question) -> pb.WorkflowQueryResult:
    if question.name.startswith(reserved.UPDATE):
        name = reserved.parse_update(question.name)[1]
        objection = execution.handling.objection(name, question.arguments or b"")
        accepted = pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_ANSWERED)
        return _answered(payloads.encode(objection)) if objection else accepted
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
            value = (
                names if question.name == QUERY_TYPES else sites.stack_trace(execution.loop.tasks)
            )
        data = payloads.encode(value)
    except Exception as error:
        return failed(f"Query {question.name} raised {type(error).__name__}: {error}")
    return _answered(data)


def _answered(data: bytes) -> pb.WorkflowQueryResult:
    return pb.WorkflowQueryResult(result_type=pb.QUERY_RESULT_TYPE_ANSWERED, answer={"data": data})
