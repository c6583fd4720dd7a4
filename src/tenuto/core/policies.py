"""What a lane's policy does with its places: whom it admits, discards and ousts, and when.

It judges the whole lane afresh at each change, so a new policy applies to those who already wait.
A place stays until its run has heard the verdict, which makes a repeated request harmless.
"""

import itertools

from tenuto.core.places import Places
from tenuto.core.run import Run
from tenuto.core.state import Errand, LaneState, Message, Place
from tenuto.env import MILLISECOND, SECOND
from tenuto.wire.lanes import Policy

_IN_FLIGHT = 256  # Further messages wait for these to settle, so that a step stays small.
_PROBES = 16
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
        room = 0 if policy.policy == "parallel" else max(limit - len(self.holders), 0)
        if policy.policy == "serial_priority":
            if (
                place.ancestors
                and len(self.holders) - len(self._ousted) + len(self.waiters) > limit
            ):
                self._discard(place, f"it would oust {self._ancestor(place)}")
        elif policy.policy != "serial_discard" and len(self.waiters) > room + policy.queue:
            self._admit(policy)
            if self.position(place):
                self._discard(place, f"its queue of {policy.queue} is full, {self._held()}")

    def is_undecided(self, place: Place, policy: Policy) -> bool:
        """Whether a verdict is on its way, which the run's start may as well wait for."""
        position = self.position(place)
        is_extra = policy.policy == "serial_discard" and len(self.holders) + position > policy.limit
        return not position or is_extra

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
            self._make_way(policy.limit)
        self._admit(policy)
        if policy.policy == "serial_discard":
            self._discard_extras(policy.limit)
        elif self._descendants and len(self.holders) >= _limit(policy):
            self._break_deadlock()
        patience = _micros(policy.wait)
        while patience and self._can_send() and self.waiter(0).at + patience <= now:
            self._discard(self.waiter(0), f"it waited for {policy.wait:g} s, {self._held()}")
        if self._can_send():
            due.append(patience and self.waiter(0).at + patience)
            if len(self.holders) < _limit(policy):
                due.append(max(self._ready_at(policy), now + 1))
        for place in self._ousted.values():
            if not place.verdict and (end := place.ousted_at + _micros(policy.grace)) > now:
                due.append(end)
            elif not place.verdict:
                place.verdict = f"it did not stop within {policy.grace:g} s, when a newer run came"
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
        while self._can_send() and len(self.holders) < _limit(policy):
            if (ready_at := self._ready_at(policy)) > now:
                return
            # Alarms are too coarse to space a high rate, which may therefore catch up a little.
            is_fast = policy.per * SECOND < policy.rate * _TIMER_GRAIN
            self.state.admitted_at = max(ready_at, now - _TIMER_GRAIN) if is_fast else now
            self.offer(self.waiter(0), Errand.OFFER)

    def _make_way(self, limit: int) -> None:
        """Leave only the newest."""
        extra = len(self.holders) - len(self._ousted) + len(self.waiters) - limit
        if extra <= 0:
            return
        oldest = (place for place in self.holders.values() if not place.ousted_at)
        for place in itertools.islice(oldest, extra):
            place.ousted_at, self._ousted[place.id] = self.keeper.now, place
            self.post(Errand.OUST, place)
        while len(self.waiters) > limit and self._can_send():
            self._discard(self.waiter(0), "a newer run came", Errand.OUST)

    def _discard_extras(self, limit: int) -> None:
        """Only once the holders have been seen open, since news of a close may be on its way."""
        if self.probing:
            return
        room = max(limit - len(self.holders), 0)
        while len(self.waiters) > room and self._can_send():
            if self.waiters[room] > self.state.probed_for:
                self.state.probed_for = self.waiters[-1]
                for place in itertools.islice(self.holders.values(), _PROBES):
                    self.probing.add(place.id)
                    self.post(Errand.PROBE, place)
                if self.probing:
                    return
            self._discard(self.waiter(room), self._held().removeprefix("and "))

    def _break_deadlock(self) -> None:
        """If each holder has a descendant in the queue, none will ever leave."""
        descendants = self._descendants
        while self.holders and all(place.berth in descendants for place in self.holders.values()):
            latest = (next(reversed(descendants[p.berth].values())) for p in self.holders.values())
            place = max(latest, key=lambda each: each.id)
            self._discard(place, f"it would wait for ever on {self._ancestor(place)}")

    def _discard(self, place: Place, why: str, errand: Errand = Errand.DISCARD) -> None:
        self.unqueue(place)
        place.verdict = why
        self.post(errand, place)

    def _note_ancestors(self, place: Place) -> None:
        for ancestor in place.ancestors:
            self._descendants.setdefault(ancestor, {})[place.id] = place

    def _ancestor(self, place: Place) -> str:
        holder = next(self.by_berth[a] for a in reversed(place.ancestors) if a in self.by_berth)
        return f"its own ancestor {holder.workflow_id!r}"

    def _held(self) -> str:
        if not self.holders:
            return f"and workflow {self.waiter(0).workflow_id!r} is next"
        return f"and workflow {next(iter(self.holders.values())).workflow_id!r} holds it"
