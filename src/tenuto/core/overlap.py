"""A schedule's overlap policy: a lane of fires, whose runs are made when they are admitted."""

from enum import Enum, auto
from typing import NamedTuple

from tenuto.core.places import Places
from tenuto.core.run import Run
from tenuto.core.state import Errand


class WhenFull(Enum):
    WAIT = auto()
    DISCARD = auto()
    CANCEL = auto()  # Ask the holders to cancel, and go in beside them.
    TERMINATE = auto()  # Terminate the holders, and go in when they have left.


class Rule(NamedTuple):
    when_full: WhenFull
    limit: int = 1  # Zero for none.
    queue: int = 0


class Overlap(Places):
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
        place = self.add(workflow_id, fire_at)
        place.limit, place.backfill_id = limit, backfill_id
        if limit:
            self.admit()
        else:
            self.offer(place, Errand.ADMIT)
        return discarded

    def admit(self) -> None:
        while self.waiters and len(self.holders) < self.waiter(0).limit:
            self.offer(self.waiter(0), Errand.ADMIT)

    def discard_waiters(self) -> int:
        count = len(self.waiters)
        while self.waiters:
            self.leave(self.waiter(-1))
        return count

    def _oust(self, errand: Errand) -> int:
        for place in self.holders.values():
            if not place.ousted_at or errand == Errand.TERMINATE_HOLDER:
                place.ousted_at = self.keeper.now
                self.post(errand, place)
        return self.discard_waiters()


def of(keeper: Run, domain: str) -> Overlap:
    if keeper.lane is None:
        keeper.lane = Overlap(keeper, domain)
    overlap: Overlap = keeper.lane
    return overlap
