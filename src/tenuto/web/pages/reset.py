"""Resetting a run, after a look at what would run again."""

from starlette.responses import Response

from tenuto.web.digests import Digest
from tenuto.web.pages import forms
from tenuto.web.pages.run import Run
from tenuto.web.visit import Visit
from tenuto.wire import methods, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Repeat


def _choices(digest: Digest) -> dict[str, int]:
    """The decisions that people most often go back to. The first is the default."""
    if not digest.decisions:
        return {}
    choices = {"Last decision": digest.decisions[-1], "First decision": digest.decisions[0]}
    for step in reversed(digest.steps.values()):
        if step.is_bad and step.kind != "decision":
            point = digest.decision_before(step.event_id)
            return {f"Before {step.name} {step.outcome}": point, **choices}
    return choices


async def page(visit: Visit) -> Response:
    run = await Run.of(visit)
    digest = await run.digest()
    choices = _choices(digest)
    point = visit.number("event", next(iter(choices.values()), 0))
    if not visit.is_post and point <= digest.length:
        point = digest.decision_before(point) or point
    request = pb.ResetWorkflowExecutionRequest(
        decision_finish_event_id=point,
        skip_signal_reapply=bool(visit.form.get("skip_signals")),
        **run.target,
    )

    async def act(request_id: str) -> str:
        request.reason = forms.required(visit, "reason", "a reason")
        request.request_id = request_id
        await run.check_current()
        return run.sibling((await visit.call(methods.RESET, request)).run_id, done="reset")

    repeats, refusal = list[Repeat](), ""
    try:
        repeats = await visit.call(methods.PREVIEW_RESET, request) if point else []
    except BadRequest as error:
        refusal = str(error)
    values = {"choices": choices, "point": point, "repeats": repeats, "refusal": refusal}
    current = await Run.of(visit, current=True)
    return await forms.handle(visit, "reset.html", act, run=run, current=current, **values)
