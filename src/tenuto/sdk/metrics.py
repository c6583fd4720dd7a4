"""What workers count, in a registry of Prometheus's client."""

import asyncio
import contextlib
from collections import Counter as Sums
from collections.abc import Awaitable, Callable, Collection, Iterator, Sized
from typing import Any, Literal

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from tenuto.env import SECOND
from tenuto.metrics.prometheus import Collector
from tenuto.metrics.series import LATENCIES, OTHER
from tenuto.sdk.context import CompleteLater
from tenuto.sdk.interceptors import Step
from tenuto.sdk.polling import Poller

type Result = Literal["completed", "blocked", "lost"]

_WHERE = ("domain", "tasklist")
_BUCKETS = [bound / SECOND for bound in LATENCIES]
_OF_POLLERS: list[tuple[str, str, Callable[[Poller], int]]] = [
    ("tasks", "Tasks in hand.", lambda poller: len(poller.working)),
    ("slots", "The room for them.", lambda poller: poller.room),
    ("poll_trouble", "Above 0 while polls fail.", lambda poller: poller.is_troubled),
]


class WorkerMetrics:
    """For `tenuto.connect`. A registry takes one, which any number of clients can share."""

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"tenuto_worker_{name}", meaning, _WHERE + labels, registry=registry)

        def seconds(name: str, meaning: str, label: str) -> Histogram:
            name, labels = f"tenuto_worker_{name}_seconds", (*_WHERE, label)
            return Histogram(name, meaning, labels, registry=registry, buckets=_BUCKETS)

        self._attempts = counter("activities", "Attempts that ended.", "activityType", "result")
        self._attempt_time = seconds("activity", "How long an attempt took.", "activityType")
        self._decisions = counter("decisions", "Decisions that ended.", "workflowType", "result")
        self._decision_time = seconds("decision", "How long one took.", "workflowType")
        self._replays = counter("replays", "Runs that were rebuilt from their histories.")
        self._working: dict[Meter, tuple[list[Poller], Sized]] = {}
        registry.register(Collector(self._gauges))

    def meter(
        self, where: tuple[str, str], workflows: Collection[str], now: Callable[[], int]
    ) -> Meter:
        return Meter(self, where, workflows, now)

    def _gauges(self) -> Iterator[Metric]:
        """On the scraper's thread."""
        working = self._working.copy().items()
        for name, meaning, read in _OF_POLLERS:
            sums = Sums[tuple[str, ...]]()
            for meter, (pollers, _) in working:
                for poller in pollers:
                    sums[meter.where[0], poller.task_list, poller.kind] += read(poller)
            yield _gauge(name, meaning, (*_WHERE, "tasklistType"), sums)
        sums = Sums()
        for meter, (_, cached) in working:
            sums[meter.where] += len(cached)
        yield _gauge("cached_runs", "Waiting runs in memory.", _WHERE, sums)


def _gauge(name: str, meaning: str, labels: tuple[str, ...], sums: Sums[tuple[str, ...]]) -> Metric:
    gauge = GaugeMetricFamily(f"tenuto_worker_{name}", meaning, labels=labels)
    for values, value in sums.items():
        gauge.add_metric(values, value)
    return gauge


class Meter:
    """Of one worker. Its labels name only what that worker's code defines."""

    def __init__(
        self,
        metrics: WorkerMetrics,
        where: tuple[str, str],
        workflows: Collection[str],
        now: Callable[[], int],
    ) -> None:
        self.where = where
        self._metrics = metrics
        self._workflows = workflows
        self._now = now
        self.replayed = metrics._replays.labels(*where).inc

    @contextlib.contextmanager
    def working(self, pollers: list[Poller], cached: Sized) -> Iterator[None]:
        self._metrics._working[self] = (pollers, cached)
        try:
            yield
        finally:
            del self._metrics._working[self]

    def decided(self, workflow_type: str, result: Result, began: int) -> None:
        labels = (*self.where, workflow_type if workflow_type in self._workflows else OTHER)
        self._metrics._decisions.labels(*labels, result).inc()
        self._metrics._decision_time.labels(*labels).observe(self._since(began))

    def intercept(self, step: Step, proceed: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return self._attempt(step.name, proceed) if step.kind == "run_activity" else proceed()

    async def _attempt(self, name: str, proceed: Callable[[], Awaitable[Any]]) -> Any:
        began, result = self._now(), "failed"
        try:
            value = await proceed()
            result = "completed"
            return value
        except CompleteLater:
            result = "detached"
            raise
        except asyncio.CancelledError:
            result = "cancelled"
            raise
        finally:
            self._metrics._attempts.labels(*self.where, name, result).inc()
            self._metrics._attempt_time.labels(*self.where, name).observe(self._since(began))

    def _since(self, began: int) -> float:
        return max(self._now() - began, 0) / SECOND
