"""Signals and cancel requests that were acknowledged on a branch that has lost.

Every cluster that hears of one keeps it until it sees it in its own timeline, and tells the others.
Whichever is active applies it. So none is lost with any one cluster, and none is applied twice.
"""

from collections.abc import Iterable, Mapping

from tenuto.core import conflicts, events
from tenuto.core.resets import Fork
from tenuto.core.state import Stray
from tenuto.core.workflow import Turn, signal_key
from tenuto.engine.cache import NO_RUN, Entry, Key
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target, commit_failed
from tenuto.replication import fetching
from tenuto.replication.calls import Span
from tenuto.replication.dead_letters import Cause, Unfit
from tenuto.replication.journal import Journal, timeline_of
from tenuto.store.protocol import Chunk, DeleteBranch
from tenuto.wire import limits, pb
from tenuto.wire.errors import Unavailable

_BRANCH = "strays@"


async def stage(
    engine: Engine, entry: Entry, found: Iterable[tuple[pb.HistoryEvent, str]]
) -> dict[str, Stray]:
    """Store events, each with the chain of its run, for a later commit to make strays of."""
    staged, branch, size = {}, "", 0
    for position, (event, chain) in enumerate(found, 1):
        branch, key = branch or _BRANCH + engine.env.new_id(), conflicts.key_of(event)
        data = pb.History(events=[event]).SerializeToString()
        fetching.stage(entry, [Chunk(branch, position, position, data)], is_new=position == 1)
        staged[key] = Stray(branch, position, "" if key.startswith(signal_key("-")[:-1]) else chain)
        if (size := size + len(data)) > limits.PAGE_BYTES:
            await engine.runs.flush(entry)
            size = 0
    await engine.runs.flush(entry)
    return staged


def tidy(entry: Entry) -> None:
    timeline = timeline_of(entry)
    needed = {stray.branch for stray in timeline.strays.values()}
    for branch in [b for b in timeline.unused if b.startswith(_BRANCH) and b not in needed]:
        timeline.unused.remove(branch)
        del timeline.ahead[branch]
        entry.write([DeleteBranch(branch)])


async def copy(
    engine: Engine,
    fetcher: fetching.Fetcher,
    journal: Journal,
    source: str,
    key: Key,
    theirs: Mapping[str, Stray],
) -> None:
    """Take those of another cluster's that are new to us."""
    runs, cache, found = engine.runs, engine.commits.cache, []
    page: dict[tuple[str, int], Chunk] = {}
    for name, stray in theirs.items():
        if (await cache.load(key, NO_RUN, name)).seen(name):
            continue
        if (stray.branch, stray.position) not in page:
            rest = Span(stray.branch, stray.position, stray.position + limits.PAGE_EVENTS)
            try:
                page = {chunk[:2]: chunk for chunk in await fetcher.chunks(source, key, rest)}
            except Unfit as why:
                if why.cause != Cause.HISTORY:
                    raise
                raise Unavailable("Its strays changed while they were being copied.") from None
        data = page[stray.branch, stray.position].data
        found.append((pb.History.FromString(data).events[0], stray.chain))
    if not found:
        return
    async with runs.still_replica(key) as entry:
        staged = await stage(engine, entry, found)
        new = {k: v for k, v in staged.items() if not (await cache.load(key, NO_RUN, k)).seen(k)}

        def keep(turn: Turn) -> None:
            if turn.workflow is not entry:
                raise commit_failed()
            if current := turn.find():
                strays = {k: v for k, v in new.items() if not conflicts.is_moot(v, current)}
                timeline_of(entry).strays |= strays
                if strays:
                    turn.save(current)
                    journal.announce(entry)
            tidy(entry)

        await runs.update(Target(engine.domains.by_id[key[0]], key[1], holds_lock=True), keep)


def _span(stray: Stray) -> Span:
    return Span(stray.branch, stray.position, stray.position + 1)


async def apply(engine: Engine, key: Key) -> None:
    """Give the current run a page of them, if this cluster is active for it."""
    runs, target = engine.runs, Target(engine.domains.by_id[key[0]], key[1], holds_lock=True)
    async with runs.locked(target) as entry:
        run = await runs.update(
            target, lambda turn: turn.find() if turn.active_in is None else None
        )
        if run is None:
            return
        found, size, was_open = list[pb.HistoryEvent](), 0, run.open
        for stray in list(timeline_of(entry).strays.values())[: limits.BUFFERED_EVENTS // 2]:
            span = _span(stray)
            (chunk,) = await engine.store.history(span.branch, span.first_id, span.end_id, 1)
            if was_open or not stray.chain:
                found += pb.History.FromString(chunk.data).events
            if (size := size + len(chunk.data)) > limits.PAGE_BYTES:
                break
        fork, closing = None, None
        if found and not was_open:
            reader = await runs.reader(Target(target.domain, key[1], run.run_id))
            close = await reader.event(run.facts.next_event_id - 1)
            if request := conflicts.reopening(close):
                base = Target(target.domain, key[1], run.run_id, holds_lock=True)
                fork = await engine.resets.read(base, Fork, request)
            else:
                closing = conflicts.copy_of(engine.env.new_id(), run), close
                async for page in reader.events(close.event_id):
                    for event in page:
                        events.replay(closing[0], event)

        def transition(turn: Turn) -> None:
            if turn.workflow is not entry or turn.find() is not run or run.open != was_open:
                raise commit_failed()
            if turn.active_in is not None:
                raise turn.not_active()
            conflicts.take(turn, run, found, fork, closing)
            tidy(entry)

        await runs.update(target, transition)
