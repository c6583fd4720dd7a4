"""Who holds a lane, and who waits for it in order of arrival.

They are items of the one entity that keeps the lane, so it has one writer and its count is exact.
"""

import bisect
from typing import cast

from tenuto.core.run import Run
from tenuto.core.state import Errand, Message, Place


class Places:
    def __init__(self, keeper: Run, domain: str) -> None:
        self.keeper = keeper
        self.holders: dict[int, Place] = {}
        self.waiters: list[int] = []
        self._domain = domain
        for place in sorted(keeper.each(Place), key=lambda place: place.id):
            if place.holding:
                self.holders[place.id] = place
            elif not place.verdict:
                self.waiters.append(place.id)

    def waiter(self, index: int) -> Place:
        return cast(Place, self.keeper.items[self.waiters[index]])

    def position(self, place: Place) -> int:
        """From 1 for the next to be admitted; zero if it does not wait."""
        return 0 if place.holding or place.verdict else bisect.bisect(self.waiters, place.id)

    def add(self, workflow_id: str, at: int) -> Place:
        live = self.keeper.live
        live.places += 1
        place = Place(live.places, workflow_id, at)
        self.waiters.append(place.id)
        self.keeper.put(place)
        return place

    def unqueue(self, place: Place) -> None:
        if position := self.position(place):
            del self.waiters[position - 1]

    def offer(self, place: Place, errand: Errand) -> None:
        """It holds the lane from now on, unless it refuses."""
        self.unqueue(place)
        self.holders[place.id], place.holding = place, True
        self.post(errand, place)

    def leave(self, place: Place) -> None:
        self.unqueue(place)
        self.holders.pop(place.id, None)
        self.keeper.drop(place.id)

    def post(self, errand: Errand, place: Place) -> None:
        self.keeper.put(place)
        self.keeper.put(Message(errand, place.id, self._domain, place.workflow_id, place.berth))
