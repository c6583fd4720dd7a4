"""Signalling, pausing, stopping and restarting a run."""

from collections.abc import Awaitable, Callable

from starlette.responses import Response

from tenuto.web.pages import forms
from tenuto.web.pages.forms import IDENTITY
from tenuto.web.pages.run import Run
from tenuto.web.visit import Visit
from tenuto.wire import methods, pb
from tenuto.wire.attention import Pause

_Act = Callable[[Run, str], Awaitable[str | None]]


def _action(act: _Act) -> Callable[[Visit], Awaitable[Response]]:
    """`act` takes a run and a request id, and gives the id of the run that it started, if any."""

    async def page(visit: Visit) -> Response:
        run = await Run.of(visit)

        async def once(request_id: str) -> str:
            return run.sibling(await act(run, request_id) or run.id, done=act.__name__)

        current = await Run.of(visit, current=True) if act.__name__ == "restart" else run
        values = {"run": run, "current": current, "action": act.__name__}
        return await forms.handle(visit, "action.html", once, **values)

    return page


@_action
async def signal(run: Run, request_id: str) -> None:
    request = pb.SignalWorkflowExecutionRequest(
        signal_name=forms.required(run.visit, "name", "the signal's name"),
        signal_input={"data": forms.json(run.visit, "input")},
        identity=IDENTITY,
        request_id=request_id,
        **run.target,
    )
    await run.visit.call(methods.SIGNAL, request)


async def _set_paused(run: Run, paused: bool, request_id: str) -> None:
    visit, reason = run.visit, run.visit.arg("reason")
    request = Pause(visit.domain, run.workflow_id, run.id, paused, reason, IDENTITY, request_id)
    await visit.call(methods.PAUSE, request)


@_action
async def pause(run: Run, request_id: str) -> None:
    await _set_paused(run, True, request_id)


@_action
async def resume(run: Run, request_id: str) -> None:
    await _set_paused(run, False, request_id)


@_action
async def cancel(run: Run, request_id: str) -> None:
    request = pb.RequestCancelWorkflowExecutionRequest(
        cause=run.visit.arg("reason"), identity=IDENTITY, request_id=request_id, **run.target
    )
    await run.visit.call(methods.CANCEL, request)


@_action
async def terminate(run: Run, _: str) -> None:
    reason = forms.required(run.visit, "reason", "a reason")
    request = pb.TerminateWorkflowExecutionRequest(reason=reason, identity=IDENTITY, **run.target)
    await run.visit.call(methods.TERMINATE, request)


@_action
async def restart(run: Run, _: str) -> str:
    await run.check_current()  # This also refuses a repeat, as the call has no request id.
    request = pb.RestartWorkflowExecutionRequest(identity=IDENTITY, **run.target)
    return (await run.visit.call(methods.RESTART, request)).run_id
