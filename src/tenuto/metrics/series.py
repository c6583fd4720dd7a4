"""Counters, gauges and histograms for one thread, where a step costs a look-up and an addition.

Users choose the names of domains, task lists and types, so a metric has only so much room for
them. What finds none is counted under `OTHER`, which keeps every total right.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import ClassVar

from tenuto.env import SECOND
from tenuto.wire.shares import Shares

type Labels = tuple[str, ...]

OTHER = "_other_"
SERIES = 1000
"""Of a metric. A domain gets no more than are still free, so one alone gets half."""

NAME_LENGTH = 100

LATENCIES = [
    round(seconds * SECOND)
    for seconds in (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300)
]

_WITHIN_DOMAIN = ("tasklist", "workflowType")


class Room:
    """Decides which series of a metric get names of their own. The first to come keep them."""

    def __init__(self, labels: Labels, size: int = SERIES) -> None:
        self._labels = labels
        self._shares = Shares(size)
        self._domains = Shares(size)  # Of those that have a series for their other names.
        self._taken: set[Labels] = set()

    def place(self, values: Labels) -> Labels:
        if values in self._taken or "domain" not in self._labels:
            return values
        short = tuple(value[:NAME_LENGTH] for value in values)
        domain = short[self._labels.index("domain")]
        if self._take(short, self._shares, domain):
            return short
        if self._take(rest := self._without(short, *_WITHIN_DOMAIN), self._domains, None):
            return rest
        return self._without(rest, "domain")

    def _take(self, values: Labels, shares: Shares, who: str | None) -> bool:
        if values not in self._taken and shares.take(who):
            self._taken.add(values)
        return values in self._taken

    def _without(self, values: Labels, *labels: str) -> Labels:
        pairs = zip(self._labels, values, strict=True)
        return tuple(OTHER if label in labels else value for label, value in pairs)


class Counter:
    kind: ClassVar[str] = "counter"

    def __init__(
        self, name: str, meaning: str, labels: Labels = (), *, room: Room | None = None
    ) -> None:
        self.name = name
        self.meaning = meaning
        self.labels = labels
        self.room = room or Room(labels)
        self.values: dict[Labels, float] = {}
        self._whole: Counter | None = None

    def add(self, labels: Labels, amount: float = 1) -> None:
        try:
            self.values[labels] += amount
        except KeyError:
            labels = self.room.place(labels)
            self.values[labels] = self.values.get(labels, 0) + amount

    def part(self, name: str, meaning: str) -> Counter:
        """One that shows 0 wherever this has a series, or its first case would be no increase."""
        part = Counter(name, meaning, self.labels, room=self.room)
        part._whole = self
        return part

    def read(self) -> dict[Labels, float]:
        return dict.fromkeys(self._whole.values if self._whole else (), 0.0) | self.values


class Gauge(Counter):
    """It is made anew for each reading, so a name that is gone leaves its room to others."""

    kind = "gauge"

    def at_least(self, labels: Labels, value: float) -> None:
        labels = self.room.place(labels)
        self.values[labels] = max(self.values.get(labels, 0), value)


class Histogram:
    """It takes whole numbers, and shows them divided by `scale`."""

    def __init__(
        self, name: str, meaning: str, labels: Labels, bounds: Sequence[int], scale: int = 1
    ) -> None:
        self.name = name
        self.meaning = meaning
        self.labels = labels
        self.bounds = bounds
        self.scale = scale
        self.rows: dict[Labels, list[int]] = {}  # Each bucket, what is above them, and the sum.
        self._room = Room(labels, SERIES // 5)  # Each of its series has a line for every bucket.

    def observe(self, labels: Labels, value: int) -> None:
        row = self.rows.get(labels) or self.row(labels)
        if value < 0:  # The clock was set back.
            value = 0
        row[bisect_left(self.bounds, value)] += 1
        row[-1] += value

    def row(self, labels: Labels) -> list[int]:
        return self.rows.setdefault(self._room.place(labels), [0] * (len(self.bounds) + 2))


type Series = Counter | Histogram
