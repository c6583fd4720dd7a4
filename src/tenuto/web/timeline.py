"""Lays a run's steps out in time: a row for each if they are few, and else a row for each name."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from tenuto.views import words
from tenuto.web.digests import Step
from tenuto.web.scale import Scale
from tenuto.wire import pb
from tenuto.wire.values import instant

_ROWS = 40
_COLUMNS = 200
_TURN = 1000  # Steps between the event loop's turns.
_TONES = ("", "neutral", "good", "open", "warning", "bad")  # In a column, the last one shows.
_RANKS = {"": 3, "completed": 2, "fired": 1, "received": 1, "cancelled": 4, "reset": 4}


@dataclass(frozen=True)
class Bar:
    """In percent of the chart's width."""

    left: float
    width: float
    tone: str


@dataclass
class Row:
    kind: str
    name: str
    event_id: int
    note: str = ""
    tone: str = ""
    bars: list[Bar] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    rows: list[Row]
    steps: int
    is_grouped: bool


@dataclass
class _Group:
    first_id: int
    outcomes: Counter[str] = field(default_factory=Counter)
    columns: list[int] = field(default_factory=lambda: [0] * len(_TONES))  # Bits, for each tone.


class Timeline:
    def __init__(self, scale: Scale, last: int, *, is_open: bool) -> None:
        """`last` is when the run closed, or else now."""
        self._scale, self._last, self._is_open = scale, last, is_open

    async def chart(
        self, steps: list[Step], pending: Mapping[int, pb.PendingActivityInfo]
    ) -> Chart:
        few: list[Step] = []
        groups: dict[tuple[str, str], _Group] = {}
        for index, step in enumerate(steps):
            if index % _TURN == _TURN - 1:
                await asyncio.sleep(0)
            if step.began <= self._scale.end and (step.ended or self._last) >= self._scale.begin:
                self._add(groups, step)
                if len(few) <= _ROWS:
                    few.append(step)
        if is_grouped := len(few) > _ROWS:
            rows = [self._grouped(*key, group) for key, group in groups.items()]
        else:
            rows = [self._single(step, pending.get(step.event_id)) for step in few]
        total = sum(group.outcomes.total() for group in groups.values())
        return Chart(rows, total, is_grouped)

    def _rank(self, outcome: str) -> int:
        return _RANKS.get(outcome, 5) if outcome or self._is_open else 1

    def _word(self, outcome: str) -> str:
        return outcome or ("pending" if self._is_open else "unfinished")

    def _bar(self, begin: int, end: int, tone: str) -> list[Bar]:
        if end < self._scale.begin or begin > self._scale.end:
            return []
        left, right = self._scale.place(begin), self._scale.place(end)
        return [Bar(round(left, 2), round(max(right - left, 0), 2), tone)]

    def _single(self, step: Step, pending: pb.PendingActivityInfo | None) -> Row:
        end, tone = step.ended or self._last, _TONES[self._rank(step.outcome)]
        started, attempts = step.started, step.attempts
        if pending and not step.outcome:  # Its attempts reach history only when it ends.
            started, attempts = instant(pending.last_started_time), pending.attempt + 1
            tone = "warning" if attempts > 1 and self._is_open else tone
        notes = [self._word(step.outcome)]
        if step.kind in ("signal", "decision"):
            bars = self._bar(end, end, tone)
        else:
            waited = "waiting warning" if attempts > 1 else "waiting"
            waited = f"waiting {tone}" if step.is_bad and not started else waited
            bars = self._bar(step.began, started or end, waited) if started != step.began else []
            bars += self._bar(started, end, tone) if started else []
            notes += [f"attempt {attempts}"] if attempts > 1 else [words.span(end - step.began)]
        event_id = step.last_id if step.is_bad else step.event_id
        return Row(step.kind, step.name, event_id, " · ".join(notes), tone, bars)

    def _add(self, groups: dict[tuple[str, str], _Group], step: Step) -> None:
        key = (step.kind, "Timers" if step.kind == "timer" else step.name)
        if key not in groups and len(groups) >= _ROWS:
            key = (step.kind, "Others")
        group = groups.get(key) or groups.setdefault(key, _Group(step.event_id))
        group.outcomes[step.outcome] += 1
        place = self._scale.place
        low = min(int(place(step.began) * _COLUMNS / 100), _COLUMNS - 1)
        high = max(int(place(step.ended or self._last) * _COLUMNS / 100), low)
        group.columns[self._rank(step.outcome)] |= (2 << high) - (1 << low)

    def _grouped(self, kind: str, name: str, group: _Group) -> Row:
        bars = []
        for tone, bits in zip(_TONES, group.columns, strict=True):
            at = 0
            for is_set, same in itertools.groupby(bits >> n & 1 for n in range(_COLUMNS)):
                width = len(list(same))
                bars += [Bar(100 * at / _COLUMNS, 100 * width / _COLUMNS, tone)] if is_set else []
                at += width
        worst, total = max(group.outcomes, key=self._rank), group.outcomes.total()
        note = f"{group.outcomes[worst]:,} {self._word(worst)}"
        note += f" of {total:,}" if len(group.outcomes) > 1 else ""
        return Row(kind, name, group.first_id, note, _TONES[self._rank(worst)], bars)
