"""Gathers what a run's history does not hold, from whichever rows still have it."""

import contextlib
from collections import Counter

import msgspec

from tenuto.core import berths, search_attributes, starts
from tenuto.core.run import Run
from tenuto.core.state import Berth, Facts, Head, Live, Pause, Place, Seat, Standing
from tenuto.core.workflow import Turn
from tenuto.engine import listings, saved
from tenuto.engine.history import Reader
from tenuto.engine.invariants.audit import UNREADABLE, kind
from tenuto.engine.invariants.looks import Look
from tenuto.wire import attention, lanes, pb
from tenuto.wire.values import instant


async def old_run(turn: Turn, look: Look, parts: dict[str, bytes]) -> Run:
    head = look.head or Head(Facts(), await _live(turn, look), None, {}, True)
    old, _ = saved.restore(look.run_id, 0, head, saved.readable(parts))
    old.live.history_bytes = look.audit.size
    if look.head and old.buffer:
        old.buffer = await _unflushed(look, old)
    return old


async def _unflushed(look: Look, old: Run) -> list[pb.HistoryEvent]:
    """If the state is older than the history, that may have some of the buffer's events."""
    reader, next_id = Reader(look.store, look.audit.branches, (), 0), old.facts.next_event_id
    later = Counter[tuple[str, int]]()
    while 0 < next_id < look.audit.end_id:
        data, next_id = await reader.page(next_id, look.audit.end_id)
        later.update((kind(e), instant(e.event_time)) for e in pb.History.FromString(data).events)
    kept = []
    for event in old.buffer:
        later[mark := (kind(event), instant(event.event_time))] -= 1
        kept += [event] * (later[mark] < 0)
    return kept


async def _live(turn: Turn, look: Look) -> Live:
    audit = look.audit
    live = Live(list(audit.branches), updated_at=instant(audit.last.event_time))
    if len(audit.branches) > 1:
        live.fresh_from = audit.branches[-1][0]
        live.generation = look.record.resets if look.record else 0
    if audit.run.open:
        live.berths, live.seat = await _berths(turn, look), await _seat(look)
        if await _is_listed_as_paused(look):
            live.pause = Pause(turn.now, "It was paused before the fixer rebuilt it.", "fixer")
    return live


async def _place(look: Look, keeper_id: str) -> tuple[str, Place] | None:
    """The latest that the workflow id has, with the id of the run that keeps it."""
    with contextlib.suppress(*UNREADABLE):
        keeper = await look.source.run((look.key[0], keeper_id))
        if keeper and (places := [p for p in keeper.each(Place) if p.workflow_id == look.key[1]]):
            return keeper.run_id, max(places, key=lambda place: place.id)
    return None


async def _berths(turn: Turn, look: Look) -> list[Berth]:
    run, found = look.audit.run, []
    key = berths.key_in(look.audit.first.workflow_execution_started_event_attributes.header)
    for berth in berths.needed(turn, run.facts.workflow_type, key):
        if placed := await _place(look, lanes.PREFIX + berth.lane):
            berth.id, berth.asked_at = placed[1].berth, placed[1].at
            berth.standing = Standing.HELD if placed[1].holding else Standing.WAITING
        elif not run.unbegun:
            berth.id, berth.standing = berths.new_id(run, berth), Standing.HELD
            berth.asked_at = run.facts.started_at
        found.append(berth)
    return found


async def _seat(look: Look) -> Seat | None:
    fields = search_attributes.current(look.audit.run).indexed_fields
    if "CadenceScheduleID" in fields:
        name = msgspec.json.decode(fields["CadenceScheduleID"].data)
        keeper_id = f"{starts.SCHEDULE_PREFIX}{name}"
        if placed := await _place(look, keeper_id):
            return Seat(keeper_id, placed[0], placed[1].id)
    return None


async def _is_listed_as_paused(look: Look) -> bool:
    found = [listings.info(each) for each in await look.store.listings([look.run_id])]
    marks = (info.search_attributes.indexed_fields[attention.ATTRIBUTE].data for info in found)
    return any(b'"paused"' in each for each in marks)
