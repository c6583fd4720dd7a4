"""A worker's reports on activities. Each comes by task token or by activity id."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from tenuto.api.call import Call
from tenuto.core import activities, checks
from tenuto.core.run import Run
from tenuto.core.state import Activity
from tenuto.core.workflow import Turn
from tenuto.wire.values import optional

Report = Callable[[Run, Activity, Any], dict[str, bool] | None]
"""Applies a request to its activity, and returns the response's fields."""


def completed(run: Run, activity: Activity, request: Any) -> None:
    activities.complete(run, activity, optional(request, "result"), request.identity)


def failed(run: Run, activity: Activity, request: Any) -> None:
    checks.failure(request.failure)
    activities.fail(run, activity, request.failure, request.identity)


def canceled(run: Run, activity: Activity, request: Any) -> None:
    activities.confirm_cancel(run, activity, optional(request, "details"), request.identity)


def heartbeat(run: Run, activity: Activity, request: Any) -> dict[str, bool]:
    stop = activities.heartbeat(run, activity, optional(request, "details"), request.identity)
    return {"cancel_requested": stop}


def by_token[M: Message](report: Report, response: type[M]) -> Callable[[Call, Any], Awaitable[M]]:
    async def handler(call: Call, request: Any) -> M:
        checks.length(request.identity, "identity")
        fields = await call.engine.runs.update(
            call.task(), lambda turn: report(*activities.claim(turn, call.token), request)
        )
        return response(**fields or {})

    return handler


def by_id[M: Message](report: Report, response: type[M]) -> Callable[[Call, Any], Awaitable[M]]:
    async def handler(call: Call, request: Any) -> M:
        checks.length(request.identity, "identity")
        checks.name(request.activity_id, "activity id")
        target = call.run(request.workflow_execution)

        def transition(turn: Turn) -> dict[str, bool] | None:
            return report(
                *activities.claim_by_id(turn, target.run_id, request.activity_id), request
            )

        return response(**await call.engine.runs.update(target, transition) or {})

    return handler
