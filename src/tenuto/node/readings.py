"""Reads a node's metrics: what its engine has counted, and how things stand now.

Backlogs are counted in the store, since one that nobody polls is not in memory. In a cluster the
node with the first shard does that for all. No reading waits long for the store.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from prometheus_client import Metric, ProcessCollector

from tenuto.core import archival
from tenuto.engine.engine import Engine
from tenuto.engine.meters import TASK_LIST
from tenuto.env import MINUTE, SECOND, resolve
from tenuto.metrics.prometheus import family
from tenuto.metrics.series import Gauge, Labels
from tenuto.node.health import Health
from tenuto.replication import dead_letters
from tenuto.replication.replicator import Replicator
from tenuto.store.index import changelog
from tenuto.store.protocol import StoreError

BACKLOGS = 2000
"""Of task lists, in the order of their names."""

_FRESH = SECOND
_REST = 100  # Times the length of the last count, since a long backlog takes long to count.
_LONGEST_REST = 5 * MINUTE
_PATIENCE = SECOND


class _Backlog(NamedTuple):
    size: int
    since: int


_EMPTY = _Backlog(0, 0)


def _gauge(
    name: str, meaning: str, labels: Labels, values: Iterable[tuple[Labels, float]]
) -> Gauge:
    gauge = Gauge(name, meaning, labels)
    for each, value in values:
        gauge.add(each, value)
    return gauge


def _single(name: str, meaning: str, value: float) -> Gauge:
    return _gauge(name, meaning, (), [((), value)])


class Readings:
    def __init__(self, engine: Engine, health: Health) -> None:
        self._engine = engine
        self._health = health
        self._process = ProcessCollector(registry=None)
        self._backlogs: dict[str, _Backlog] | None = None
        self._counted_at = self._count_at = 0
        self._counting: dict[asyncio.Future[None], None] | None = None  # Those who wait for it.

    async def read(self) -> Iterator[Metric]:
        """The result may be gone through on any thread."""
        trouble, _ = await asyncio.gather(self._health.trouble(), self._refresh())
        gauges = [*self._of_node(trouble), *self._of_feeds(), *self._of_backlogs()]
        series = map(family, [*self._engine.meters.all, *gauges])
        return itertools.chain(series, self._process.collect())

    async def _refresh(self) -> None:
        engine = self._engine
        if not engine.commits.holds(0):
            self._backlogs, self._count_at = None, 0
        elif engine.env.clock.now() >= self._count_at and not engine.parking.closed:
            if self._counting is None:
                self._counting = {}
                engine.spawn(self._count(self._counting))
            self._counting[done := asyncio.get_running_loop().create_future()] = None
            await engine.env.wait(done, _PATIENCE)

    async def _count(self, waiting: Iterable[asyncio.Future[None]]) -> None:
        store, now = self._engine.store, self._engine.env.clock.now
        found, queue, began, rest = dict[str, _Backlog](), "", now(), 0
        try:
            with contextlib.suppress(StoreError):
                while len(found) < BACKLOGS and (queue := await store.next_backlog(queue)):
                    if first := await store.backlog(queue, (0, ""), 1):
                        found[queue] = _Backlog(await store.backlog_size(queue), first[0].position)
                    await asyncio.sleep(0)  # SQLite's reads do not suspend.
                self._backlogs, self._counted_at = found, now()
                rest = min(max(_REST * (now() - began), _FRESH), _LONGEST_REST)
        finally:
            self._backlogs = self._backlogs if rest else None
            self._count_at, self._counting = now() + rest, None
            for done in waiting:
                resolve(done, None)

    def _of_node(self, trouble: str) -> Iterator[Gauge]:
        engine = self._engine
        yield _single("tenuto_ready", "Whether the node is ready for calls.", not trouble)
        yield _single("numshards_gauge", "The shards that it has.", len(engine.commits.epochs))
        yield _single("tenuto_shards", "Those of the whole store.", engine.store.shards)
        yield _single("tenuto_cache_bytes", "Of the runs in memory.", engine.commits.cache.size)
        polls = (
            (self._task_list(each.queue), sum(map(len, each.polls.values())))
            for each in engine.matching.lists.values()
        )
        yield _gauge("tenuto_polls", "Polls that wait for a task.", TASK_LIST, polls)

    def _of_feeds(self) -> Iterator[Gauge]:
        replicator = cast(Replicator | None, self._engine.replicas)
        feeds = [((f.target,), f) for f in replicator.own_feeds()] if replicator else []
        labels = ("target_cluster",)
        waiting = ((to, feed.waiting) for to, feed in feeds)
        yield _gauge("replication_tasks_lag_gauge", "Workflow ids to be sent.", labels, waiting)
        lags = ((to, feed.lag / SECOND) for to, feed in feeds)
        yield _gauge("tenuto_replication_lag_seconds", "The oldest one's age.", labels, lags)
        troubles = ((to, bool(feed.trouble)) for to, feed in feeds)
        yield _gauge("tenuto_replication_trouble", "Whether sending fails.", labels, troubles)

    def _of_backlogs(self) -> Iterator[Gauge]:
        engine, backlogs = self._engine, self._backlogs
        if backlogs is None:
            return
        queues = sorted(backlogs, key=lambda queue: -backlogs[queue].size)  # The largest get names.
        lists = [
            (self._task_list(queue), backlogs.get(queue, _EMPTY))
            for queue in dict.fromkeys([*queues, *engine.matching.lists])
            if not queue.startswith(" ")
        ]
        yield from self._sizes_and_ages("task_backlog_per_tl", "task", "Tasks", TASK_LIST, lists)
        archives = [
            ((domain.name,), backlogs.get(archival.queue(domain.id), _EMPTY))
            for domain in engine.domains.by_id.values()
            if domain.archives
        ]
        yield from self._sizes_and_ages(
            "tenuto_archive_backlog", "archive", "Closed runs", ("domain",), archives
        )
        changes = [((), backlogs.get(changelog.QUEUE, _EMPTY))]
        yield from self._sizes_and_ages("tenuto_index_backlog", "index", "Changes", (), changes)
        dead = (
            ((name,), backlogs.get(dead_letters.queue(name), _EMPTY).size)
            for name in engine.group.others
        )
        yield _gauge("replication_dlq_size", "Dead letters.", ("source_cluster",), dead)

    def _sizes_and_ages(
        self,
        name: str,
        kind: str,
        what: str,
        labels: Labels,
        backlogs: Iterable[tuple[Labels, _Backlog]],
    ) -> tuple[Gauge, Gauge]:
        sizes = Gauge(name, f"{what} that wait.", labels)
        ages = Gauge(f"tenuto_{kind}_backlog_age_seconds", "The oldest one's wait.", labels)
        for each, (size, since) in backlogs:
            sizes.add(each, size)
            ages.at_least(each, (self._counted_at - since) / SECOND if size else 0)
        return sizes, ages

    def _task_list(self, queue: str) -> Labels:
        known = self._engine.matching.lists.get(queue)
        return self._engine.meters.labels_of(queue, known.kind if known else 0)
