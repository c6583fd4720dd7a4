"""Whole payloads, as attachments that a browser will not render."""

import re
from collections.abc import AsyncIterator

from google.protobuf.message import Message
from starlette.responses import Response, StreamingResponse

from tenuto.views import fields, payloads
from tenuto.web.pages.run import Run
from tenuto.web.visit import Visit
from tenuto.wire.errors import NotFound
from tenuto.wire.values import attributes


async def of_run(visit: Visit) -> Response:
    """A field of an event, or of a pending activity."""
    run = await Run.of(visit)
    if not (scheduled_id := visit.number("activity")):
        return await of_field(visit, attributes(await run.event(visit.number("event"))))
    for activity in run.described.pending_activities:
        if activity.schedule_id == scheduled_id:
            return await of_field(visit, activity)
    raise NotFound(f"The activity of event {scheduled_id} is no longer pending.")


async def of_field(visit: Visit, message: Message) -> Response:
    name = visit.arg("field")
    for field in fields.of(message):
        if field.name == name and field.kind != "time":
            value = field.value.details if field.kind == "failure" else field.value
            return await attachment(visit, name, value.encode() if field.kind == "text" else value)
    raise NotFound(f"There is no payload {name[:100]!r} here.")


async def attachment(visit: Visit, name: str, data: bytes) -> Response:
    pieces = payloads.pieces(data, visit.channel, visit.domain)
    first = await anext(pieces, b"")  # Now, while an error can still be a page.

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    file = re.sub(r"[^\w-]", "-", name[:100], flags=re.ASCII)
    headers = {
        "content-disposition": f'attachment; filename="{file}.txt"',
        "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    }
    return StreamingResponse(body(), 200, headers, "application/octet-stream")
