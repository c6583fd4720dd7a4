"""Mends what a check has just found. Each fix says what it did."""

import contextlib
import functools

from tenuto.core import berths, closing, domains, firing, lanes, outbox, rebuilding
from tenuto.core.events import CorruptHistory
from tenuto.core.run import SEARCH_ATTRIBUTES, Run
from tenuto.core.state import Facts, Live, Message, Standing
from tenuto.core.workflow import Turn
from tenuto.engine.history import Reader
from tenuto.engine.invariants import lane_checks, salvage
from tenuto.engine.invariants.audit import UNREADABLE, Audit
from tenuto.engine.invariants.bench import Bench, CannotFix
from tenuto.engine.runs import Target
from tenuto.engine.saved import Saved
from tenuto.env import SECOND
from tenuto.store.protocol import (
    ClearAttributes,
    DeletePart,
    Dequeue,
    PutPart,
    PutRun,
    Write,
)
from tenuto.wire.lanes import PREFIX

_IDENTITY = "fixer"
_SENDING = 10 * SECOND


async def domain(bench: Bench) -> str:
    known, domain_id = bench.engine.domains, bench.look.key[0]
    if domain_id in known.by_id:
        return await remove(bench)
    request = domains.default_registration()
    request.name = f"recovered-{domain_id}"
    await known.register(
        domains.deprecate(domains.register(request, domain_id, bench.engine.group))
    )
    return f"Its domain has a record again, as {request.name}, and is deprecated."


async def pointer(bench: Bench) -> str:
    look = bench.look
    await bench.commit(lambda _: None, recount=True)
    if not (look.run and look.run.open) or bench.entry.record.current == look.run_id:
        return "The record of its workflow id was made anew."
    if look.is_lane:
        return await remove(bench)
    reason = "Another run of its workflow id was open too."
    await bench.commit(lambda turn: closing.terminate(turn, bench.run, reason, None, _IDENTITY))
    return f"It was terminated. {reason}"


async def pointee(bench: Bench) -> str:
    if bench.look.is_record_damaged:
        await bench.save_copy()
        return await pointer(bench)
    return await rebuild(bench)


async def rebuild(bench: Bench) -> str:
    look = bench.look
    if look.head is None and not look.is_lane and bench.target.domain.is_replicated:
        raise CannotFix("Only its state says which branches a replicated run reads. Fail over.")
    look.audit = Audit(look.store, look.key[0], look.run_id, [])
    await look.read_history()
    if look.is_lane or (look.audit.lost and not look.exists):
        return await remove(bench)
    if look.audit.lost:
        raise CannotFix("Without its history it cannot be rebuilt.")
    await bench.save_copy()
    parts, audit = dict[str, bytes](), look.audit
    with contextlib.suppress(*UNREADABLE):
        parts = await look.store.parts(look.run_id)
    turn = bench.engine.runs.turn(bench.entry, bench.target.domain)
    old = await salvage.old_run(turn, look, parts)
    run, look.saved = audit.run, Saved()
    look.run, run.live = run, old.live

    def transition(turn: Turn) -> None:
        rebuilding.rebuild(turn, run, old, old.buffer, audit.last)
        rebuilding.proceed(run, audit.news_id)

    def drop_other_parts(writes: list[Write]) -> None:
        written = {each.key for each in writes if isinstance(each, PutPart | DeletePart)}
        writes += (DeletePart(look.run_id, key) for key in parts.keys() - written)

    await bench.commit(transition, drop_other_parts, recount=not look.exists)
    return "Its state was rebuilt from its history."


async def remove(bench: Bench) -> str:
    """One that is open is terminated first, so that its parent, children and lanes hear of it."""
    look, runs, target = bench.look, bench.engine.runs, bench.target
    await bench.save_copy()
    if look.run is None or look.is_lane:
        return await _erase(bench)
    run, unsendable, replicas = look.run, await _unsendable(bench), bench.engine.replicas

    def terminate(turn: Turn) -> None:
        for message in unsendable:
            run.drop(message.id)
        if run.open:
            closing.terminate(turn, run, "It was damaged beyond repair.", None, _IDENTITY)

    def delete(turn: Turn) -> None:
        if closed := turn.find(target.run_id):
            if closed.outbox:
                raise CannotFix("It is closed, but its last messages have not been taken yet.")
            if replicas and turn.domain.is_replicated and replicas.needs(turn.domain, look.key):
                raise CannotFix("It is closed, but the other clusters have yet to hear of that.")
            turn.workflow.delete(closed)

    async def finish() -> None:
        await runs.until(target, lambda later: not later.outbox, _SENDING)
        await runs.update(target, delete)

    remedy = "It was terminated and deleted." if run.open else "It was deleted."
    await bench.commit(terminate)
    bench.afterwards = finish
    return remedy


async def _unsendable(bench: Bench) -> list[Message]:
    reader, found = Reader(bench.look.store, bench.run.live.branches, (), 0), []
    for message in filter(outbox.needs_event, bench.run.each(Message)):
        try:
            await reader.event(message.event_id)
        except (CorruptHistory, IndexError, *UNREADABLE):
            found.append(message)
    return found


async def _erase(bench: Bench) -> str:
    """For rows that no transition can be run on."""
    look = bench.look
    run_id, branches = look.run_id, look.audit.branches or [(1, look.run_id)]

    def transition(turn: Turn) -> None:
        workflow, record = turn.workflow, turn.workflow.record
        if look.exists or record.current == run_id:
            workflow.runs[run_id] = run = Run(run_id, Facts(), Live(branches))
            record.runs = max(record.runs, 1)
            workflow.delete(run)
        else:  # Its id's record has forgotten it, and so a reset may have the only use of a branch.
            workflow.runs.pop(run_id, None)
            workflow.deleted[run_id] = []

    await bench.commit(transition)
    return "What was left of it was deleted."


async def expire(bench: Bench) -> str:
    """By its wake-up, so that whatever has to come before a deletion still does."""
    await bench.save_copy()
    bench.run.live.delete_at, bench.run.dirty = bench.look.source.now, True
    await bench.commit(lambda _: None)
    bench.afterwards = functools.partial(bench.engine.wake, bench.target)
    return "It was made to expire."


async def progress(bench: Bench) -> str:
    await bench.commit(lambda _: rebuilding.proceed(bench.run, bench.look.audit.news_id))
    return "It was given a decision."


async def wake_up(bench: Bench) -> str:
    def wake_at_once(writes: list[Write]) -> None:
        writes[:] = (w._replace(wake_at=1) if isinstance(w, PutRun) else w for w in writes)

    bench.look.saved.wake_at, bench.run.dirty = 0, True
    await bench.commit(lambda _: None, wake_at_once)
    return "It was woken."


async def backlog(bench: Bench) -> str:
    await bench.commit(lambda _: rebuilding.requeue(bench.run))
    return "Its tasks were queued anew."


async def stray_task(bench: Bench) -> str:
    row = Dequeue(bench.look.subject.queue, bench.look.subject.position, bench.look.run_id)
    await bench.commit(lambda _: None, lambda writes: writes.append(row))
    return "The task was taken out of its backlog."


async def listing(bench: Bench) -> str:
    look = bench.look
    if not look.exists:
        return await rebuild(bench)
    run, is_missing = bench.run, not await look.store.listings([look.run_id])
    if is_missing and look.audit.lost:
        raise CannotFix("Without its history it cannot be listed.")
    run.summary = look.audit.run.summary if is_missing else None
    run.changed_parts[SEARCH_ATTRIBUTES], run.dirty = None, True
    cleared = [ClearAttributes(look.run_id)] * is_missing
    await bench.commit(lambda _: None, lambda writes: writes.extend(cleared))
    return "It was listed anew."


async def place(bench: Bench) -> str:
    look, run = bench.look, bench.run

    def admit(_: Turn) -> None:
        for berth in run.live.berths:
            berth.id, berth.standing = berth.id or berths.new_id(run, berth), Standing.HELD
        run.touch()

    if run.queued and run.decision is not None:
        await bench.commit(admit)
    for berth in await lane_checks.unplaced(look):
        lane = Target(bench.target.domain, PREFIX + berth.lane)
        await bench.engine.afar.update(lane, lanes.restore, look.key[1], berth)
    return "It was given a place in its lane."


async def holders(bench: Bench) -> str:
    keeper = bench.run
    left, untold = await lane_checks.strays(bench.look, keeper)

    def transition(turn: Turn) -> None:
        if keeper.live.lane:
            lanes.mend(turn, [each.id for each in left], [each.id for each in untold])
        else:
            for each in left:
                firing.lane(turn, keeper).leave(each)
            firing.advance(turn, keeper)

    await bench.commit(transition)
    return "The lane has moved on."
