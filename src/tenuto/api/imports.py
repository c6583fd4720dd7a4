"""The calls of `tenuto admin import`."""

import functools

from tenuto.api import domains
from tenuto.api.call import Call
from tenuto.core import checks, imports, origins
from tenuto.core.workflow import Turn
from tenuto.engine.runs import Target, commit_failed
from tenuto.search.query import Query
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.imports import AskCopy, Copy, ImportDomain, Piece
from tenuto.wire.methods import Codec, codec

_DOMAIN: Codec[pb.Domain] = codec(pb.Domain)
_HISTORY: Codec[pb.History] = codec(pb.History)
_DESCRIPTION: Codec[imports.Description] = codec(imports.Description)


async def domain(call: Call, request: ImportDomain) -> list[str]:
    """Returns what the operator should know."""
    engine, source = call.engine, _DOMAIN.decode(request.record, "domain")
    now = engine.env.clock.now()
    await engine.domains.refresh()
    ours = await engine.domains.find(source.name)
    origins.check(source, ours, engine.domains.by_id.get(source.id), now)
    if request.step == "release":
        await domains.revise(call, source.name, lambda old: origins.release(old, now))
        return []
    is_shut = ours is None or ours.is_shut
    if ours is not None and not (is_shut or (ours.origin and ours.origin.released_at)):
        found = await engine.store.search(ours.id, Query(), None, 1, limits.KIB, call.timeout)
        is_shut = not found.listings
    begin = functools.partial(origins.begin, source=source, is_shut=is_shut)
    record = begin(ours.record if ours else origins.blank(source, engine.group))
    if request.step == "begin" and ours is None:
        engine.domains.check_primary(record)
        await engine.domains.register(record)
    elif request.step == "begin":
        await domains.revise(call, source.name, begin)
    return origins.remarks(source, is_shut=is_shut)


def _target(call: Call, request: Piece | AskCopy) -> Target:
    origins.check_alone(call.domain)
    checks.workflow_id(request.workflow_id)
    checks.uuid(request.run_id, "run id")
    if request.run_id != request.run_id.lower():
        raise BadRequest(f"The run id {request.run_id} must be in lower case.")
    return Target(call.domain, request.workflow_id, request.run_id)


async def take(call: Call, piece: Piece) -> Copy:
    engine, target = call.engine, _target(call, piece)
    if call.domain.origin is None:
        raise BadRequest(f"The domain {call.domain.name} is not being imported.")
    history = _HISTORY.decode(piece.history, "history")
    if len(history.events) > limits.PAGE_EVENTS or len(piece.history) > limits.TRANSACTION_BYTES:
        raise BadRequest(
            f"A piece may have {limits.PAGE_EVENTS} events and {limits.TRANSACTION_BYTES} bytes."
        )
    description = None
    if piece.description is not None:
        description = _DESCRIPTION.decode(piece.description, "description")
    for listing in await engine.store.listings([piece.run_id]):
        if (listing.domain_id, listing.workflow_id) != (call.domain.id, piece.workflow_id):
            raise BadRequest(f"Another workflow here has the run id {piece.run_id}.")

    # The lock keeps the current run in memory beside the one that is named.
    async with engine.runs.locked(target) as entry:

        def transition(turn: Turn) -> Copy:
            if turn.workflow is not entry:
                raise commit_failed()
            return imports.take(turn, piece, history, description)

        target.holds_lock = True
        copy = await engine.runs.update(target, transition)
    if not entry.dropped:
        engine.commits.cache.tidy(entry)  # Or a long chain's runs would all stay.
    return copy


async def settle(call: Call, request: AskCopy) -> Copy:
    def transition(turn: Turn) -> Copy:
        if request.action == "release":
            imports.release(turn, request.run_id)
        elif request.action == "discard":
            imports.discard(turn, request.run_id)
        return imports.look(turn, request.run_id)

    return await call.engine.runs.update(_target(call, request), transition)
