"""What a node does for the others."""

from typing import Any

from tenuto.api import lanes
from tenuto.api.call import Call
from tenuto.cluster import calls
from tenuto.engine.runs import Target
from tenuto.wire.messages import Empty


async def ping(call: Call, node: str) -> bool:
    return call.engine.steward is not None and call.engine.steward.greeted(node)


async def look(call: Call, _: Empty) -> Empty:
    if call.engine.steward is not None:
        await call.engine.steward.look()
    return Empty()


async def reload_domains(call: Call, _: Empty) -> Empty:
    await call.engine.domains.load()
    return Empty()


def locate(call: Call, request: Any) -> None:
    call.domain = call.engine.domains.with_id(getattr(request, "address", request).domain_id)


async def step(call: Call, request: calls.Step) -> bytes:
    target = Target(call.domain, request.address.workflow_id, request.address.run_id)
    return await call.engine.afar.serve(target, request)


async def deliver(call: Call, request: calls.Delivery) -> str | None:
    return await call.engine.courier.receive(call.domain, request)


async def placed(call: Call, request: calls.Address) -> None:
    await lanes.await_place(call, request, call.timeout)


async def revoke(call: Call, request: calls.Revoke) -> Empty:
    call.engine.revoke_here(request)
    return Empty()


async def dismiss(call: Call, link: str) -> Empty:
    call.engine.matching.dismiss_link(link)
    return Empty()


async def watch(call: Call, request: calls.Watch) -> bool:
    return await call.engine.matching.watch(request)


async def borrow(call: Call, request: calls.Borrow) -> int | None:
    return call.engine.matching.lend(request)


async def hurry(call: Call, queue: str) -> Empty:
    call.engine.spawn(call.engine.matching.blocked.hurry(queue))
    return Empty()


async def abandon(call: Call, queue: str) -> Empty:
    call.engine.matching.abandon(queue)
    return Empty()


async def polled(call: Call, prefix: str) -> dict[str, calls.Polled]:
    return call.engine.matching.polled(prefix)
