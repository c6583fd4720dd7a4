"""Stamps each change of a replicated workflow id, and logs it for the other clusters.

A cluster's log is a backlog under a reserved name, so a row is written in the commit that causes it
and is fenced like any other. A row only names a workflow id, and stands for all its changes until
it is taken out, so the log grows with the ids that change and not with their steps.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tenuto.core import standby, timelines
from tenuto.core.state import Era, Origin, Timeline
from tenuto.engine.cache import NO_RUN, Entry, Key
from tenuto.engine.engine import Engine
from tenuto.replication.calls import KINDS, Delta
from tenuto.replication.feed import EXTRA, Feed
from tenuto.store.protocol import Queued, Write

_NUMBERS = {kind: number for number, kind in enumerate(KINDS)}


class _Debt(NamedTuple):
    feed: Feed
    run_id: str = ""  # An extra one.
    is_relay: bool = False  # It is another cluster's news, which that one sends too.
    is_stamped: bool = True  # The workflow id's stamp has changed.


def timeline_of(entry: Entry) -> Timeline:
    assert entry.record.timeline is not None
    return entry.record.timeline


class Journal:
    def __init__(self, engine: Engine, feeds: Mapping[str, Feed]) -> None:
        self._engine = engine
        self._feeds = feeds
        self._position = 0
        self._debts: dict[Key, list[_Debt]] = {}  # For each entry's next commit.
        self._fits: tuple[Era | None] | None = None  # The base of the entry being sealed, if exact.
        self._flying: dict[Key, list[tuple[_Debt, Queued | None, Delta | None]]] = {}

    def _others(self, entry: Entry, but: str = "") -> list[Feed]:
        clusters = self._engine.domains.by_id[entry.key[0]].clusters
        return [self._feeds[name] for name in clusters if name in self._feeds and name != but]

    def _owe(self, entry: Entry, debts: Iterable[_Debt]) -> None:
        self._debts.setdefault(entry.key, []).extend(debts)
        entry.dirty = True

    def relay(self, entry: Entry, source: str) -> None:
        """Pass news on, in case its source is lost before it has told everyone."""
        self._owe(entry, (_Debt(feed, is_relay=True) for feed in self._others(entry, source)))

    def announce(self, entry: Entry, run_id: str = "", to: str = "") -> None:
        """Of strays, or of a run that the timeline does not lead to."""
        feeds = [self._feeds[to]] if to else self._others(entry)
        self._owe(entry, (_Debt(feed, run_id, is_stamped=False) for feed in feeds))

    def sealing(self, entry: Entry, writes: list[Write]) -> None:
        engine, timeline, record = self._engine, timeline_of(entry), entry.record
        self._fits = None
        if not (entry.altered or any(run.dirty for run in entry.runs.values())):
            return
        standby.enter(turn := engine.runs.turn(entry))
        for run in entry.runs.values():
            engine.matching.avoid(run.dequeued)
        altered = [run for run in map(entry.runs.get, entry.altered) if run and not run.dirty]
        for run in altered if turn.active_in is None else ():
            if run.open and not run.live.pause:
                engine.matching.offer(entry, run, writes)  # To start a task is not quiet.
        is_changed = any(run.dirty for run in entry.runs.values())
        for run in altered:
            run.dirty = True
        entry.altered.clear()
        for run in entry.runs.values():
            if run.dirty:
                standby.settle(turn, run)
        if is_changed:
            if timeline.origin != Origin.ALTERED:
                self._fits = (timeline.eras[-1] if timeline.eras else None,)
            timelines.advance(timeline, turn.domain, record.attribute, entry.version, turn.now)
            timeline.origin = Origin.WRITTEN
            self._owe(entry, map(_Debt, self._others(entry)))

    def sealed(self, entry: Entry, writes: list[Write]) -> None:
        if not (debts := self._debts.pop(entry.key, None)):
            return
        delta, flying = None, self._flying.setdefault(entry.key, [])
        if self._fits is not None:
            rows = [(_NUMBERS[type(row)], row) for row in writes if type(row) in _NUMBERS]
            delta = Delta(self._fits[0], timeline_of(entry).eras[-1], rows)  # type: ignore[arg-type]
        for debt in debts:
            row, feed = None, debt.feed
            if not debt.is_stamped or feed.name not in entry.logged:
                self._position = max(self._position + 1, self._engine.env.clock.now())
                run_id, kind = (
                    debt.run_id or entry.record.current or NO_RUN,
                    EXTRA * bool(debt.run_id),
                )
                row = Queued(feed.queue, self._position, run_id, entry.shard, *entry.key, kind)
                writes.append(row)
                entry.logged |= {feed.name}
            flying.append((debt, row, delta if debt.is_stamped and not debt.is_relay else None))

    def committed(self, entry: Entry) -> None:
        for debt, row, delta in self._flying.pop(entry.key, ()):
            debt.feed.add(entry.key, row, delta, is_urgent=not debt.is_relay)

    def lost(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._debts.pop(entry.key, None)
            for feed in self._feeds.values():
                feed.doubt(entry.key)
            if entry.flying is None:
                self._flying.pop(entry.key, None)
        if any(entry.record.timeline is not None for entry in entries):
            for feed in self._feeds.values():
                feed.read_again()
