"""What a lane's policy does with its places: whom it admits, discards and ousts, and when.

It judges the whole lane afresh at each change, so a new policy applies to those who already wait.
A place stays until its run has heard the verdict, which makes a repeated request harmless.
"""

import bisect
import itertools

from tenuto.core.places import Places
from tenuto.core.run import Run
from tenuto.core.state import Berth, Errand, LaneState, Message, Place, Standing
from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.wire.lanes import Policy

_IN_FLIGHT = 256  # Further messages wait for these to settle, so that a step stays small.
_FIRST_PROBE, _LAST_PROBE = 10 * SECOND, 10 * MINUTE
_TIMER_GRAIN = 10 * MILLISECOND


def _micros(seconds: float) -> int:
    return round(seconds * SECOND)


def _limit(policy: Policy) -> int:
    return 2**62 if policy.policy == "parallel" else policy.limit


class Lane(Places):
    def __init__(self, keeper: Run, state: LaneState) -> None:
        super().__init__(keeper, "")
        self.state = state
        self.by_berth = {place.berth: place for place in keeper.each(Place)}
        self.probing = {m.event_id for m in keeper.each(Message) if m.errand == Errand.PROBE}
        self._ousted = {place.id: place for place in self.holders.values() if place.ousted_at}
        self._descendants: dict[str, dict[int, Place]] = {}  # Waiters, by an ancestor's berth.
        for index in range(len(self.waiters)):
            self._note_ancestors(self.waiter(index))

    def join(self, policy: Policy, workflow_id: str, berth: str, ancestors: list[str]) -> None:
        now, limit = self.keeper.now, _limit(policy)
        if self.waiters and self.waiter(-1).at + _micros(policy.debounce) > now and policy.debounce:
            self._discard(self.waiter(-1), f"workflow {workflow_id!r} came within its debounce")
        place = self.by_berth[berth] = self.add(workflow_id, now)
        place.berth, place.ancestors = berth, [a for a in ancestors if a in self.by_berth]
        self._note_ancestors(place)
        if policy.policy == "serial_priority":
            if doomed := [each for each in self._oldest(limit) if each.berth in place.ancestors]:
                self._discard(place, f"it would oust its own ancestor {doomed[0].workflow_id!r}")
        elif len(self.waiters) <= self._room(policy):
            self.state.accepted = place.id

    def rejoin(self, workflow_id: str, berth: Berth, ancestors: list[str]) -> None:
        """For a run from another cluster. One that held the lane there does so at any limit."""
        place = self.by_berth.get(berth.id)
        if place is None:
            place = self.by_berth[berth.id] = self.add(workflow_id, berth.asked_at)
            place.berth, place.ancestors = berth.id, list(ancestors)
            self._note_ancestors(place)
            self.state.is_shuffled = True
            if berth.standing == Standing.WAITING:
                self.state.accepted = place.id
        if berth.standing != Standing.HELD:
            if place.holding:
                self.post(Errand.OFFER, place)
        elif self.position(place):
            self.unqueue(place)
            self.holders[place.id], place.holding = place, True
            self.keeper.put(place)

    def sort(self) -> None:
        """Put the waiters back in the order in which they first came."""
        self.state.is_shuffled = False
        waiters = [self.waiter(index) for index in range(len(self.waiters))]
        if all(a.at <= b.at for a, b in itertools.pairwise(waiters)):
            return
        for old in reversed(waiters):
            self.leave(old)
        accepted = self.state.accepted
        for old in sorted(waiters, key=lambda place: place.at):
            place = self.by_berth[old.berth] = self.add(old.workflow_id, old.at)
            place.berth, place.ancestors = old.berth, old.ancestors
            self._note_ancestors(place)
            if old.id <= accepted:
                self.state.accepted = place.id

    def watch_holders(self, has_moved: bool) -> None:
        """In a replicated domain, a holder may have ended in another cluster, unknown to us."""
        state, now = self.state, self.keeper.now
        if has_moved or 0 < state.probe_at <= now:
            state.probe_at = 0
            self._probe()
        if not self.holders:
            state.probe_at = 0
        elif not state.probe_at:
            age = 0 if has_moved else now - next(iter(self.holders.values())).at
            state.probe_at = now + min(max(age, _FIRST_PROBE), _LAST_PROBE)
        state.wake_at = min(filter(None, (state.wake_at, state.probe_at)), default=0)

    def _probe(self) -> None:
        for place in itertools.islice(self.holders.values(), _IN_FLIGHT):
            self.probing.add(place.id)
            self.post(Errand.PROBE, place)

    def is_undecided(self, place: Place, policy: Policy) -> bool:
        """Whether a verdict is on its way, which the run's start may as well wait for."""
        position = self.position(place)
        return not position or position > self._first_extra(policy)

    def is_full(self, policy: Policy) -> bool:
        return len(self.holders) >= _limit(policy)

    def unqueue(self, place: Place) -> None:
        for ancestor in place.ancestors if self.position(place) else ():
            del self._descendants[ancestor][place.id]
            if not self._descendants[ancestor]:
                del self._descendants[ancestor]
        super().unqueue(place)

    def leave(self, place: Place) -> None:
        super().leave(place)
        del self.by_berth[place.berth]
        self._ousted.pop(place.id, None)

    def advance(self, policy: Policy) -> None:
        now, due = self.keeper.now, [self.state.recheck_at]
        if policy.policy == "serial_priority":
            self._make_way(policy)
        self._admit(policy)
        self._discard_extras(policy)
        if (
            self._descendants
            and policy.policy == "serial_wait"
            and len(self.holders) >= policy.limit
        ):
            self._break_deadlock()
        patience = _micros(policy.wait)
        while patience and self._can_send() and self.waiter(0).at + patience <= now:
            self._discard(
                self.waiter(0), f"it waited for {policy.wait:g} s, and {self._held(self.waiter(0))}"
            )
        if self._can_send():
            due.append(patience and self.waiter(0).at + patience)
            if not self.is_full(policy):
                due.append(max(self._ready_at(policy), now + 1))
        for place in self._ousted.values():
            if not place.verdict and place.evict_at > now:
                due.append(place.evict_at)
            elif not place.verdict:
                grace = (place.evict_at - place.ousted_at) / SECOND
                place.verdict = f"it did not stop within {grace:g} s, when a newer run came"
                self.post(Errand.EVICT, place)
        if not self.by_berth:
            due.append(self._rested_at(policy))
        self.state.wake_at = min((at for at in due if at > now), default=0)
        self.keeper.touch()

    def _can_send(self) -> bool:
        return bool(self.waiters) and len(self.keeper.outbox) < _IN_FLIGHT

    def _rested_at(self, policy: Policy) -> int:
        """When the rate allows the next admission."""
        last = self.state.admitted_at
        return last + _micros(policy.per / policy.rate) if policy.rate and last else 0

    def _ready_at(self, policy: Policy) -> int:
        return max(self._rested_at(policy), self.waiter(0).at + _micros(policy.debounce))

    def _admit(self, policy: Policy) -> None:
        now = self.keeper.now
        while self._can_send() and not self.is_full(policy):
            if (ready_at := self._ready_at(policy)) > now:
                return
            # Alarms are too coarse to space a high rate, which may therefore catch up a little.
            is_fast = policy.per * SECOND < policy.rate * _TIMER_GRAIN
            self.state.admitted_at = max(ready_at, now - _TIMER_GRAIN) if is_fast else now
            self.offer(self.waiter(0), Errand.OFFER)

    def _oldest(self, limit: int) -> list[Place]:
        """The holders that are not among the newest runs, and have yet to be told."""
        extra = len(self.holders) - len(self._ousted) + len(self.waiters) - limit
        staying = (place for place in self.holders.values() if not place.ousted_at)
        return list(itertools.islice(staying, max(extra, 0)))

    def _make_way(self, policy: Policy) -> None:
        oldest, now = self._oldest(policy.limit), self.keeper.now
        if oldest and (policy.limit == 1 or self._is_confirmed(self.keeper.live.places)):
            for place in oldest:
                place.ousted_at, place.evict_at = now, now + _micros(policy.grace)
                self._ousted[place.id] = place
                self.post(Errand.OUST, place)
        while len(self.waiters) > policy.limit and self._can_send():
            self._discard(self.waiter(0), "a newer run came", Errand.OUST)

    def _room(self, policy: Policy) -> int:
        """How many may wait."""
        free = 0 if policy.policy == "parallel" else max(policy.limit - len(self.holders), 0)
        return free if policy.policy == "serial_discard" else free + policy.queue

    def _first_extra(self, policy: Policy) -> int:
        """Its index among the waiters. A lower bound on the queue discards none that it took."""
        if policy.policy == "serial_priority":
            return len(self.waiters)
        taken = 0 if policy.policy == "serial_discard" else self.state.accepted
        return max(self._room(policy), bisect.bisect(self.waiters, taken))

    def _discard_extras(self, policy: Policy) -> None:
        first = self._first_extra(policy)
        while (
            len(self.waiters) > first
            and self._can_send()
            and self._is_confirmed(self.waiters[first])
        ):
            full = (
                ""
                if policy.policy == "serial_discard"
                else f"its queue of {policy.queue} is full, and "
            )
            self._discard(self.waiter(first), full + self._held(self.waiter(first)))

    def _is_confirmed(self, place_id: int) -> bool:
        """Whether the holders have been seen open since that place came. If not, ask them.

        News of a close may be on its way, and nobody should lose out to a run that has ended.
        """
        if not self.probing and place_id > self.state.probed_for:
            self.state.probed_for = self.keeper.live.places
            self._probe()
        return not self.probing

    def _break_deadlock(self) -> None:
        """If each holder has a descendant in the queue, none will ever leave."""
        descendants = self._descendants
        while self.holders and all(place.berth in descendants for place in self.holders.values()):
            latest = (next(reversed(descendants[p.berth].values())) for p in self.holders.values())
            place = max(latest, key=lambda each: each.id)
            holder = next(p for p in self.holders.values() if p.berth in place.ancestors)
            self._discard(
                place, f"it would wait for ever on its own ancestor {holder.workflow_id!r}"
            )

    def _discard(self, place: Place, why: str, errand: Errand = Errand.DISCARD) -> None:
        self.unqueue(place)
        place.verdict = why
        self.post(errand, place)

    def _note_ancestors(self, place: Place) -> None:
        for ancestor in place.ancestors:
            self._descendants.setdefault(ancestor, {})[place.id] = place

    def _held(self, place: Place) -> str:
        if self.holders:
            return f"workflow {next(iter(self.holders.values())).workflow_id!r} holds it"
        if place is self.waiter(0):
            return "its rate or debounce admits no run yet"
        return f"workflow {self.waiter(0).workflow_id!r} is next"
