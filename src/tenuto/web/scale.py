"""A timeline's axis. Long quiet stretches are folded, so that a month's sleep hides no work."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

from tenuto.env import MILLISECOND, MINUTE

Gap = tuple[int, int]

_SHORTEST_FOLD = MINUTE
_LEAST_WORK = 100 * MILLISECOND  # With less, there is nothing that folding would show.
_DOMINANCE = 3
_FOLD_WIDTH = 14
_LEAST_WIDTH = 3
_SECTION_WIDTH = 25


@dataclass(frozen=True)
class Section:
    """A stretch of time, and its place in percent of the chart's width."""

    begin: int
    end: int
    left: float
    width: float
    is_folded: bool


class Scale:
    def __init__(self, begin: int, end: int, gaps: Iterable[Gap]) -> None:
        """`gaps` are stretches in which nothing happened."""
        self.begin, self.end = begin, max(end, begin + MILLISECOND)
        folds = sorted(self._folds(gaps))
        edges = [self.begin, *(at for fold in folds for at in fold), self.end]
        busy = [
            (low, high) for low, high in zip(edges[::2], edges[1::2], strict=True) if low < high
        ]
        spare = 100 - _FOLD_WIDTH * len(folds) - _LEAST_WIDTH * len(busy)
        work = sum(high - low for low, high in busy)
        self.sections: list[Section] = []
        left = 0.0
        for low, high in sorted(folds + busy):
            is_folded = (low, high) in folds
            width = _FOLD_WIDTH if is_folded else _LEAST_WIDTH + spare * (high - low) / work
            parts = min(max(round(width / _SECTION_WIDTH), 1), high - low)
            for n in range(parts):
                since, until = (low + (high - low) * each // parts for each in (n, n + 1))
                self.sections.append(Section(since, until, left, width / parts, is_folded))
                left += width / parts
        self._begins = [section.begin for section in self.sections]

    def place(self, at: int) -> float:
        """In percent. What is outside the chart is at its edge."""
        if not self.begin < at < self.end:
            return 0 if at <= self.begin else 100
        part = self.sections[bisect.bisect_right(self._begins, at) - 1]
        return part.left + part.width * (at - part.begin) / (part.end - part.begin)

    def _folds(self, gaps: Iterable[Gap]) -> list[Gap]:
        """The most gaps of which each is far longer than all that is left."""
        within = ((max(low, self.begin), min(high, self.end)) for low, high in gaps)
        longest = sorted(within, key=lambda gap: gap[0] - gap[1])
        rest, count = self.end - self.begin, 0
        for number, (low, high) in enumerate(longest, 1):
            rest -= high - low
            if high - low < _SHORTEST_FOLD or rest < _LEAST_WORK:
                break
            if high - low > _DOMINANCE * rest:
                count = number
        return longest[:count]
