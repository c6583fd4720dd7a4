"""The clusters of the group, and how far each is behind the others."""

from starlette.responses import Response

from tenuto.web.visit import ROWS, Visit
from tenuto.wire import methods
from tenuto.wire.messages import Empty
from tenuto.wire.replication import AskDeadLetters


async def listed(visit: Visit) -> Response:
    found = await visit.call(methods.REPLICATION, Empty())
    inward = [feed for feed in found.feeds if feed.target == found.here and feed.dead]
    letters = [
        (feed.source, letter)
        for feed in inward
        for letter in await visit.call(
            methods.DEAD_LETTERS, AskDeadLetters(feed.source, None, ROWS)
        )
    ]
    left_out = sum(feed.dead for feed in inward) - len(letters)
    return visit.page("clusters.html", found=found, letters=letters, left_out=left_out)
