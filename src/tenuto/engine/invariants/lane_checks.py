"""A lane, or a schedule's overlap policy, and the runs in it agree on who has which place."""

import contextlib

from tenuto.core import berths
from tenuto.core.run import Run
from tenuto.core.state import Berth, Errand, Message, Place, Seat, Standing
from tenuto.engine.invariants.audit import UNREADABLE
from tenuto.engine.invariants.checks import Problems
from tenuto.engine.invariants.looks import Look
from tenuto.wire import lanes

_WAITERS = 256  # One further back that has gone is found out when it is offered the lane.


def _standings(keeper: Run) -> set[tuple[str, bool]]:
    """Each berth that has a place, and again each that holds it."""
    places = list(keeper.each(Place))
    return {(p.berth, False) for p in places} | {(p.berth, p.holding) for p in places}


async def unplaced(look: Look) -> list[Berth]:
    found = []
    for berth in look.run.live.berths if look.run and look.run.open else ():
        key, wanted = (look.key[0], lanes.PREFIX + berth.lane), berth.standing == Standing.HELD
        is_placed = berth.standing > Standing.ASKING and not berth.is_doubted
        if is_placed and not (await look.source.has(key, "", (berth.id, wanted), _standings)):
            found.append(berth)
    return found


async def place(look: Look) -> Problems:
    if look.run and look.run.queued and look.run.decision is not None:
        yield "It has a decision, but no lane has admitted it."
    for berth in await unplaced(look):
        yield f"Lane {berth.lane!r} does not have the place that it counts on."


def _has(run: Run, place: Place, seat: Seat) -> bool:
    if place.berth:
        return any(berth.id == place.berth for berth in run.live.berths)
    return run.live.seat == seat and not run.live.successor


async def _occupant(look: Look, place: Place) -> Run | None:
    """The last run that had the place. As a rule it is the current one of its id."""
    key, seat = (look.key[0], place.workflow_id), Seat(look.key[1], look.run_id, place.id)
    for run_id in dict.fromkeys(["", place.berth.partition("/")[0]]):
        run = await look.source.run(key, run_id)
        while run and not _has(run, place, seat):
            run = await look.source.run(key, run.live.successor) if run.live.successor else None
        if run:
            return run
    return None


async def strays(look: Look, keeper: Run) -> tuple[list[Place], list[Place]]:
    """The places that have been left without a word, and those whose runs were never told."""
    told = {message.event_id for message in keeper.each(Message)}
    places = sorted((p for p in keeper.each(Place) if p.id not in told), key=lambda p: p.id)
    waiters = [p for p in places if not p.holding and p.berth][:_WAITERS]
    left, untold = [], []
    for each in [p for p in places if p.holding] + waiters:
        with contextlib.suppress(*UNREADABLE):  # Such a run is a finding of its own.
            run = await _occupant(look, each)
            if run is None or not (run.open or _is_leaving(run)):
                left.append(each)
            elif each.holding and (berth := berths.with_id(run, each.berth)):
                untold += [each] * (berth.standing != Standing.HELD)
    return left, untold


def _is_leaving(run: Run) -> bool:
    return any(message.errand in (Errand.QUIT, Errand.LEAVE) for message in run.each(Message))


async def holders(look: Look) -> Problems:
    keeper = look.run
    if keeper is None or not (keeper.live.lane or keeper.live.schedule):
        return
    if keeper.live.lane and not keeper.items and not keeper.live.lane.wake_at:
        yield "The lane is empty, but was left behind."
    if (domain := look.source.domains.get(look.key[0])) and domain.is_replicated:
        return  # It asks its holders by itself, since they may have ended in another cluster.
    left, untold = await strays(look, keeper)
    if left and (later := await look.source.run(look.key, look.run_id)):  # A busy lane moves on.
        for each in left:
            if each.id in later.items:
                yield f"{each.workflow_id!r} has a place, but has closed or is gone."
    for each in untold:
        yield f"{each.workflow_id!r} holds the lane, but has not been told."
