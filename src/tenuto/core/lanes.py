"""A lane answers "how many of these may run at once". This is the entity, and the letters it takes.

It is kept as a run with no history and no listing, on the shard of its name, for as long as it has
something to remember. A run's side is in `berths` and `admission`.
"""

import itertools
from typing import NamedTuple

from tenuto.core.letters import Letter
from tenuto.core.policies import Lane
from tenuto.core.run import Run
from tenuto.core.state import Berth, Errand, Facts, LaneState, Live, Place, Standing
from tenuto.core.workflow import Turn
from tenuto.env import MINUTE, SECOND
from tenuto.wire import lanes, limits
from tenuto.wire.errors import NotFound
from tenuto.wire.lanes import LaneInfo, Member, Policy

_RECHECK = 10 * SECOND
_REBUILDING = SECOND // 4
_LONG_JAM = 5 * MINUTE


def _name(turn: Turn) -> str:
    return turn.workflow.workflow_id.removeprefix(lanes.PREFIX)


def _of(keeper: Run | None) -> Lane | None:
    if keeper is None or keeper.live.lane is None:
        return None
    if keeper.lane is None:
        keeper.lane = Lane(keeper, keeper.live.lane)
    lane: Lane = keeper.lane
    return lane


def _policy(turn: Turn, lane: Lane | None) -> Policy:
    if _name(turn).startswith(lanes.TYPE):
        return turn.domain.lanes.get(_name(turn).removeprefix(lanes.TYPE), lanes.FREE)
    return lane.state.policy if lane and lane.state.policy else lanes.FREE


def advance(turn: Turn) -> None:
    if lane := _of(turn.find()):
        if turn.now < lane.state.restoring_until:
            lane.state.wake_at = lane.state.restoring_until
            lane.keeper.touch()
        elif turn.domain.is_replicated:
            _advance_replicated(turn, lane)
        else:
            if lane.state.is_shuffled:
                lane.sort()
            lane.advance(_policy(turn, lane))
        if not lane.keeper.items and not lane.state.wake_at:
            turn.workflow.delete(lane.keeper)


def _advance_replicated(turn: Turn, lane: Lane) -> None:
    """After a failover it decides nothing until all the runs that hold it have said so."""
    domain, state = turn.domain, lane.state
    is_behind = domain.is_awaited or domain.failovers < state.failovers  # Its runs' nodes are not.
    if is_behind or (domain.versions and turn.catalog.rebuilt.get(domain.id) != domain.versions):
        state.wake_at = turn.now + _REBUILDING
        lane.keeper.touch()
        return
    if state.is_shuffled:
        lane.sort()
    has_moved, state.versions = state.versions not in (-1, domain.versions), domain.versions
    lane.advance(_policy(turn, lane))
    lane.watch_holders(has_moved)


def _open(turn: Turn) -> Lane:
    lane = _of(turn.find())
    if lane is None:
        state = LaneState()
        keeper = turn.add(Run(turn.env.new_id(), Facts(), Live(lane=state)))
        lane = keeper.lane = Lane(keeper, state)
    return lane


def join(turn: Turn, letter: Letter) -> str:
    berth, lane = letter.message.run_id, _open(turn)
    lane.state.failovers = max(lane.state.failovers, letter.failovers)
    if letter.berth is not None:
        lane.state.policy = lane.state.policy or letter.policy
        lane.rejoin(letter.sender.workflow_id, letter.berth, letter.lineage)
        advance(turn)
    elif berth not in lane.by_berth:
        lane.state.policy = letter.policy
        lane.join(_policy(turn, lane), letter.sender.workflow_id, berth, letter.lineage)
        advance(turn)
    is_undecided = lane.is_undecided(lane.by_berth[berth], _policy(turn, lane))
    return (Standing.UNDECIDED if is_undecided else Standing.WAITING).name


def restore(turn: Turn, workflow_id: str, berth: Berth) -> None:
    """Give a run the place that the lane has lost. A holder is at work, whatever the limit."""
    lane = _open(turn)
    lane.state.policy = lane.state.policy or berth.policy
    lane.rejoin(workflow_id, berth, [])
    # Runs come back in any order. If one waits although there is room, a holder is still to come.
    lacks_holder = lane.waiters and not lane.is_full(_policy(turn, lane))
    lane.state.restoring_until = turn.now + (MINUTE if lacks_holder else SECOND)
    advance(turn)


def mend(turn: Turn, left: list[int], untold: list[int]) -> None:
    """Free some places, and offer the lane again to the holders of others."""
    lane = _open(turn)
    for place in lane.keeper.each(Place):
        if place.id in left:
            lane.leave(place)
        elif place.id in untold:
            lane.post(Errand.OFFER, place)
    advance(turn)


def quit(turn: Turn, letter: Letter) -> None:
    lane = _of(turn.find())
    if lane and (place := lane.by_berth.get(letter.message.run_id)):
        lane.leave(place)
        advance(turn)


def verdict(turn: Turn, keeper: Run, place_id: int) -> str:
    """What comes with a lane's letter to a run."""
    place = keeper.get(Place, place_id)
    return f"{_name(turn)!r}: {place.verdict if place and place.verdict else 'a newer run came'}."


def answered(turn: Turn, keeper: Run, letter: Letter, taker: str | None) -> None:
    """A run that does not take a letter has left, or is about to say so."""
    lane, message = _of(keeper), letter.message
    if lane is not None:
        if message.errand == Errand.PROBE:
            lane.probing.discard(message.event_id)
        place = keeper.get(Place, message.event_id)
        if place and (taker is None or not place.holding):
            lane.leave(place)
        advance(turn)


def expect_change(turn: Turn) -> None:
    """Its type's policy is about to change. It then looks again by itself, also after a crash."""
    if lane := _of(turn.find()):
        lane.state.recheck_at = turn.now + _RECHECK
        advance(turn)


def changed(turn: Turn, policy: Policy) -> None:
    lane = _of(turn.find())
    if lane is not None:
        lane.state.policy, lane.state.recheck_at = policy if policy.key else None, 0
        advance(turn)
    elif policy.key:
        raise NotFound(f"No run is in the lane {_name(turn)!r}. Its policy comes with each start.")


def position(turn: Turn, berth: str) -> int:
    lane = _of(turn.find())
    return lane.position(place) if lane and (place := lane.by_berth.get(berth)) else 0


class Jam(NamedTuple):
    holders: list[str]  # Their workflow ids.
    waiters: int
    since: int
    is_long: bool


def jam(turn: Turn) -> Jam | None:
    """How a full lane stands, if runs wait for it."""
    lane = _of(turn.find())
    if lane is None or not lane.waiters or not lane.is_full(_policy(turn, lane)):
        return None
    since = max(lane.state.admitted_at, lane.waiter(0).at)
    holders = [p.workflow_id for p in itertools.islice(lane.holders.values(), limits.PAGE_RUNS)]
    return Jam(holders, len(lane.waiters), since, turn.now - since >= _LONG_JAM)


def describe(turn: Turn, count: int) -> LaneInfo | None:
    lane = _of(turn.find())
    policy = _policy(turn, lane)
    if lane is None:
        return LaneInfo(_name(turn), policy) if policy.binds else None
    places = itertools.chain(lane.holders.values(), map(lane.waiter, range(len(lane.waiters))))
    members = [
        Member(
            p.workflow_id,
            "stopping" if p.ousted_at else "holding" if p.holding else "waiting",
            p.at,
        )
        for p in itertools.islice(places, count)
    ]
    return LaneInfo(_name(turn), policy, len(lane.holders), len(lane.waiters), members)
