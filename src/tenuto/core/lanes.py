"""A lane answers "how many of these may run at once".

It has holders, and waiters in order of arrival. They are items of the one entity that keeps the
lane, so it has one writer and its count is exact. Admission is an offer, sent through the outbox;
a holder that refuses it, or whose chain ends, leaves.
"""

from enum import Enum, auto
from typing import NamedTuple

from tenuto.core.run import Run
from tenuto.core.state import Errand, Message, Place


class WhenFull(Enum):
    WAIT = auto()
    DISCARD = auto()
    CANCEL = auto()  # Ask the holders to cancel, and go in beside them.
    TERMINATE = auto()  # Terminate the holders, and go in when they have left.


class Rule(NamedTuple):
    when_full: WhenFull
    limit: int = 1  # Zero for none.
    queue: int = 0


class Lane:
    def __init__(self, keeper: Run, domain: str) -> None:
        self._keeper = keeper
        self._domain = domain
        places = sorted(keeper.each(Place), key=lambda place: place.id)
        self.holders = {place.id: place for place in places if place.holding}
        self.waiters = {place.id: place for place in places if not place.holding}

    def ask(self, rule: Rule, workflow_id: str, fire_at: int, backfill_id: str) -> int:
        """Take a place if the rule allows. Returns how many were discarded, this one included."""
        discarded, limit = 0, rule.limit
        is_full = limit and (len(self.holders) >= limit or self.waiters)
        if is_full and rule.when_full == WhenFull.DISCARD:
            return 1
        if is_full and rule.when_full == WhenFull.WAIT and len(self.waiters) >= rule.queue:
            return 1
        ousts = rule.when_full in (WhenFull.CANCEL, WhenFull.TERMINATE)
        if ousts and any(place.workflow_id == workflow_id for place in self.holders.values()):
            return 1  # It would only replace itself.
        if rule.when_full == WhenFull.CANCEL:
            discarded, limit = self._oust(Errand.CANCEL_HOLDER), 0
        elif rule.when_full == WhenFull.TERMINATE:
            discarded = self._oust(Errand.TERMINATE_HOLDER)
        live = self._keeper.live
        live.places += 1
        place = self.waiters[live.places] = Place(
            live.places, workflow_id, limit, fire_at, backfill_id
        )
        self._keeper.put(place)
        if limit:
            self.admit()
        else:
            self._offer(place)
        return discarded

    def admit(self) -> None:
        while self.waiters:
            place = next(iter(self.waiters.values()))
            if len(self.holders) >= place.limit:
                return
            self._offer(place)

    def leave(self, place_id: int) -> None:
        """Call `admit` for the next to have the place."""
        self._keeper.drop(place_id)
        self.holders.pop(place_id, None)

    def discard_waiters(self) -> int:
        waiting, self.waiters = self.waiters, {}
        for place_id in waiting:
            self._keeper.drop(place_id)
        return len(waiting)

    def _offer(self, place: Place) -> None:
        self.holders[place.id] = self.waiters.pop(place.id)
        place.holding = True
        self._post(Errand.ADMIT, place)

    def _oust(self, errand: Errand) -> int:
        for place in self.holders.values():
            if not place.ousted or errand == Errand.TERMINATE_HOLDER:
                place.ousted = True
                self._post(errand, place)
        return self.discard_waiters()

    def _post(self, errand: Errand, place: Place) -> None:
        self._keeper.put(place)
        self._keeper.put(Message(errand, place.id, self._domain, place.workflow_id))


def of(keeper: Run, domain: str) -> Lane:
    if keeper.lane is None:
        keeper.lane = Lane(keeper, domain)
    lane: Lane = keeper.lane
    return lane
