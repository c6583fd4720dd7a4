"""What a cluster does for the others, and what it tells its operators about them."""

from collections.abc import Awaitable, Callable

from tenuto.api.call import Call
from tenuto.replication import calls, catalog, dead_letters, source
from tenuto.store.protocol import Chunk, shard_of
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Empty
from tenuto.wire.methods import Method
from tenuto.wire.replication import (
    AskDeadLetters,
    ClusterInfo,
    DeadLetter,
    FeedInfo,
    Replication,
    SettleDeadLetter,
    Where,
)


def _at_owner[Q, R](
    call: Call,
    key: tuple[str, str],
    method: Method[Q, R],
    request: Q,
    here: Callable[[], Awaitable[R]],
) -> Awaitable[R]:
    """These calls may name a domain that this cluster does not have."""
    peers = call.engine.peers
    if peers is None or call.caller.is_peer:
        return here()
    shard = shard_of(*key, call.engine.store.shards)
    return peers.at_owner(shard, lambda _: here(), method, request, call.timeout)


async def ship(call: Call, request: calls.Shipment) -> bool:
    key = (request.domain_id, request.workflow_id)
    return await _at_owner(
        call, key, calls.SHIP, request, lambda: call.replicator.receiver.take(request)
    )


async def survey(call: Call, request: calls.Ask) -> calls.Survey:
    key = (request.domain_id, request.workflow_id)
    return await _at_owner(
        call, key, calls.SURVEY, request, lambda: source.survey(call.engine, request)
    )


async def history(call: Call, span: calls.Span) -> list[Chunk]:
    return await call.engine.store.history(
        span.branch, span.first_id, span.end_id, limits.PAGE_BYTES
    )


async def blob(call: Call, piece: calls.Piece) -> bytes | None:
    return await call.engine.store.blob_chunk(piece.key, piece.index, sealed=True)


async def domains(call: Call, request: calls.Catalog) -> calls.Receipt:
    return await catalog.take(call.engine, request)


async def greet(call: Call, _: Empty) -> list[pb.Domain]:
    return [each.record for each in call.engine.domains.by_id.values() if each.is_replicated]


async def deliver(call: Call, request: calls.Abroad) -> str | None:
    engine, key = call.engine, (request.domain_id, request.workflow_id)
    domain = engine.domains.with_id(request.domain_id)
    return await _at_owner(
        call, key, calls.DELIVER, request, lambda: engine.courier.take(domain, request.letter)
    )


async def drain(call: Call, request: calls.Drain) -> calls.Drained:
    return await call.replicator.handover.drain(request)


async def drained(call: Call, mark: calls.Mark) -> dict[int, int]:
    return await call.replicator.handover.drained(mark)


async def swept(call: Call, mark: calls.Mark) -> dict[int, int]:
    return call.replicator.takeover.swept(mark)


async def feeds(call: Call, _: Empty) -> list[FeedInfo]:
    return await call.replicator.cluster_feeds()


async def own_feeds(call: Call, _: Empty) -> list[FeedInfo]:
    return call.replicator.own_feeds()


async def status(call: Call, _: Empty) -> Replication:
    group = call.engine.group
    if group.others:
        return await call.replicator.status()
    return Replication(group.here, group.primary, [ClusterInfo(group.here, "", 0)], [])


async def where(call: Call, name: str) -> Where:
    domain = await call.engine.domains.find(name) or call.engine.domains.named(name)
    here, sites = call.engine.group.here, domain.sites.values()
    active = list(dict.fromkeys(site.cluster for site in sites)) if domain.is_replicated else [here]
    return Where(
        here,
        active,
        domain.failovers,
        not domain.record.is_global_domain,
        not call.engine.group.others,
    )


def _check_source(call: Call, name: str) -> None:
    call.engine.group.check(name)
    if name == call.engine.group.here:
        raise BadRequest(f"This is {name}. Name the cluster that it replicates from.")


async def read_dead_letters(call: Call, request: AskDeadLetters) -> list[DeadLetter]:
    _check_source(call, request.source)
    return await dead_letters.read(call.engine, request.source, request.after, request.count)


async def settle_dead_letter(call: Call, request: SettleDeadLetter) -> Empty:
    _check_source(call, request.source)
    key = (request.letter.domain_id, request.letter.workflow_id)

    async def here() -> Empty:
        if request.merge:
            await call.replicator.receiver.fetch_again(request.source, key, request.letter.run_id)
        await dead_letters.remove(call.engine, request.source, request.letter)
        return Empty()

    return await _at_owner(call, key, methods.SETTLE_DEAD_LETTER, request, here)
