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

Report = Callable[[Run, Activity, Any, int], dict[str, bool] | None]
"""Applies a request to its activity, within a payload's limit. Gives the response's fields."""


def completed(run: Run, activity: Activity, request: Any, most: int) -> None:
    activities.complete(run, activity, optional(request, "result"), request.identity, most)


def failed(run: Run, activity: Activity, request: Any, most: int) -> None:
    checks.failure(request.failure)
    activities.fail(run, activity, request.failure, request.identity, most)


def canceled(run: Run, activity: Activity, request: Any, most: int) -> None:
    activities.confirm_cancel(run, activity, optional(request, "details"), request.identity, most)


def heartbeat(run: Run, activity: Activity, request: Any, most: int) -> dict[str, bool]:
    stop = activities.heartbeat(run, activity, optional(request, "details"), request.identity, most)
    return {"cancel_requested": stop}


def by_token[M: Message](report: Report, response: type[M]) -> Callable[[Call, Any], Awaitable[M]]:
    async def handler(call: Call, request: Any) -> M:
        checks.length(request.identity, "identity")
        fields = await call.engine.runs.update(
            call.task(),
            lambda turn: report(
                *activities.claim(turn, call.token), request, turn.limits.payload_bytes
            ),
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
                *activities.claim_by_id(turn, target.run_id, request.activity_id),
                request,
                turn.limits.payload_bytes,
            )

        return response(**await call.engine.runs.update(target, transition) or {})

    return handler
