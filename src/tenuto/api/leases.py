"""How Tenuto's workers keep, return and reclaim the tasks that they took over a link."""

import asyncio
from collections.abc import Awaitable, Callable

from tenuto.api.call import Call
from tenuto.core import leases, tokens
from tenuto.engine.runs import Target
from tenuto.wire import methods
from tenuto.wire.errors import ApiError, BadRequest, DomainNotActive, Unavailable
from tenuto.wire.messages import Decline, Empty, Lease, Resume, Tokens
from tenuto.wire.methods import Method


async def _each[T](
    call: Call,
    raw: list[bytes],
    act: Callable[..., T],
    abroad: Callable[[str, bytes], Awaitable[T]],
    *args: str,
) -> list[T]:
    """`abroad` makes the same call, for one token, of the cluster that is active for it."""
    if not call.caller.link:
        raise BadRequest("Tasks are leased only over a link.")
    call.caller.took_tasks = True
    engine = call.engine
    parsed = [tokens.TASK.decode(token, "task token") for token in raw]
    targets = [Target(engine.domains.with_id(t.domain_id), t.workflow_id, t.run_id) for t in parsed]

    async def one(target: Target, token: tokens.TaskToken) -> T:
        try:
            return await engine.afar.update(target, act, token, *args)
        except DomainNotActive as error:
            cluster = error.detail.active_cluster
            if call.caller.is_forwarded or cluster == engine.group.here:
                raise Unavailable(str(error)) from None
        return await abroad(cluster, tokens.TASK.encode(token))

    return await asyncio.gather(*map(one, targets, parsed, strict=True))


def _send[Q, T](call: Call, cluster: str, method: Method[Q, T], request: Q) -> Awaitable[T]:
    return call.replicator.remotes.call(cluster, method, request, call.timeout, call.caller)


async def renew(call: Call, request: Tokens | Resume) -> list[Lease]:
    async def abroad(cluster: str, token: bytes) -> Lease:
        if await call.strands_session(tokens.TASK.parse(token)):
            return "lost"
        try:
            return (await _send(call, cluster, methods.RENEW, Tokens([token])))[0]
        except ApiError:
            return "held"  # For all that we know; and the other tasks are not failed with it.

    return await _each(call, request.tokens, leases.renew, abroad, call.caller.link)


async def _tell(
    call: Call, request: Tokens, act: Callable[..., None], method: Method[Tokens, Empty]
) -> Empty:
    await _each(
        call, request.tokens, act, lambda to, token: _send(call, to, method, Tokens([token]))
    )
    return Empty()


async def hand_back(call: Call, request: Tokens) -> Empty:
    return await _tell(call, request, leases.hand_back, methods.HAND_BACK)


async def decline(call: Call, request: Decline) -> Empty:
    def abroad(cluster: str, _: bytes) -> Awaitable[object]:
        return _send(call, cluster, methods.DECLINE, request)

    await _each(call, [request.token], leases.decline, abroad, request.why)
    return Empty()


async def detach(call: Call, request: Tokens) -> Empty:
    return await _tell(call, request, leases.detach, methods.DETACH)


async def resume(call: Call, request: Resume) -> Empty:
    """Move the named tasks to this link. The rest of the lost link's never reached the worker."""
    await renew(call, request)
    call.engine.revoke_link(request.lost_link, call.rights)
    return Empty()
