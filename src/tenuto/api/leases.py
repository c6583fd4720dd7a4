"""How Tenuto's workers keep, return and reclaim the tasks that they took over a link."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tenuto.api.call import Call
from tenuto.core import leases, tokens
from tenuto.engine.runs import Target
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Decline, Empty, Lease, Resume, Tokens

T = TypeVar("T")


async def _each(call: Call, raw: list[bytes], act: Callable[..., T], *args: str) -> list[T]:
    if not call.caller.link:
        raise BadRequest("Tasks are leased only over a link.")
    call.caller.took_tasks = True
    engine = call.engine
    parsed = [tokens.TASK.decode(token, "task token") for token in raw]
    targets = [Target(engine.domains.with_id(t.domain_id), t.workflow_id, t.run_id) for t in parsed]
    return await asyncio.gather(
        *(
            engine.afar.update(target, act, t, *args)
            for target, t in zip(targets, parsed, strict=True)
        )
    )


async def renew(call: Call, request: Tokens | Resume) -> list[Lease]:
    return await _each(call, request.tokens, leases.renew, call.caller.link)


async def hand_back(call: Call, request: Tokens) -> Empty:
    await _each(call, request.tokens, leases.hand_back)
    return Empty()


async def decline(call: Call, request: Decline) -> Empty:
    await _each(call, [request.token], leases.decline, request.why)
    return Empty()


async def detach(call: Call, request: Tokens) -> Empty:
    await _each(call, request.tokens, leases.detach)
    return Empty()


async def resume(call: Call, request: Resume) -> Empty:
    """Move the named tasks to this link. The rest of the lost link's never reached the worker."""
    await renew(call, request)
    call.engine.revoke_link(request.lost_link)
    return Empty()
