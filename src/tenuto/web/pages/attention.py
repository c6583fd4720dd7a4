"""The runs of a domain that need attention."""

from starlette.responses import Response

from tenuto.views import runs
from tenuto.web.visit import Visit
from tenuto.wire import methods
from tenuto.wire.attention import AskAttention, Kind
from tenuto.wire.errors import BadRequest

_OF_EACH_KIND = 20
_OF_ONE_KIND = 100


async def listed(visit: Visit) -> Response:
    kinds: list[Kind] = [kind for kind in runs.TROUBLES if kind == visit.arg("kind")]
    if visit.arg("kind") and not kinds:
        raise BadRequest(f"The kind must be one of: {', '.join(runs.TROUBLES)}.")
    ask = AskAttention(visit.domain, kinds, _OF_ONE_KIND if kinds else _OF_EACH_KIND)
    found = await visit.call(methods.ATTENTION, ask)
    groups = {
        kind: troubles
        for kind in runs.TROUBLES
        if (troubles := [each for each in found.troubles if each.kind == kind][:_OF_ONE_KIND])
    }
    return visit.page("attention.html", groups=groups, more=found.more)


async def count(visit: Visit) -> Response:
    found = await visit.call(methods.ATTENTION, AskAttention(visit.domain, [], _OF_EACH_KIND))
    total = len({each.run_id for each in found.troubles})
    return visit.page("count.html", text=f"{total or ''}{'+' if found.more else ''}")
