"""Divides something bounded among those who ask, so that none can take it all."""

from collections.abc import Hashable


class Shares:
    """Nobody gets more than what is still free: one alone gets half, and leaves the rest."""

    __slots__ = ("_used", "free")

    def __init__(self, capacity: int) -> None:
        self.free = capacity
        self._used: dict[Hashable, int] = {}

    def used(self, who: Hashable) -> int:
        return self._used.get(who, 0)

    def take(self, who: Hashable, amount: int = 1) -> bool:
        used = self._used.get(who, 0) + amount
        if used > self.free:
            return False
        self._used[who] = used
        self.free -= amount
        return True

    def give_back(self, who: Hashable, amount: int = 1) -> None:
        self.free += amount
        if left := self._used.pop(who) - amount:
            self._used[who] = left
