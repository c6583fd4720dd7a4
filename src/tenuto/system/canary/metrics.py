"""The canary's metrics, for Prometheus and statsd."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric

from tenuto.env import Env
from tenuto.metrics import config, prometheus, statsd
from tenuto.system.canary.passes import Outcome, Result
from tenuto.wire.address import split_address

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)


class Metrics:
    def __init__(self, domains: Iterable[str], cases: Iterable[str]) -> None:
        registry = self._registry = CollectorRegistry()
        labels = ("domain", "case")
        self._results = Counter(
            "tenuto_canary_cases", "Cases that have ended.", (*labels, "result"), registry=registry
        )
        self._seconds = Histogram(
            "tenuto_canary_case_seconds",
            "How long a case took to pass.",
            labels,
            registry=registry,
            buckets=_BUCKETS,
        )
        self._passed_at = Gauge(
            "tenuto_canary_last_pass_timestamp_seconds",
            "When a case last passed.",
            labels,
            registry=registry,
        )
        for each in itertools.product(domains, cases, get_args(Result)):
            self._results.labels(*each)  # Or the first failure would be no increase.

    def record(self, domain: str, outcome: Outcome) -> None:
        self._results.labels(domain, outcome.case, outcome.result).inc()
        if outcome.result == "passed":
            self._seconds.labels(domain, outcome.case).observe(outcome.seconds)
            self._passed_at.labels(domain, outcome.case).set_to_current_time()

    @contextlib.asynccontextmanager
    async def reporting(self, settings: config.Metrics, env: Env) -> AsyncIterator[None]:
        async def read() -> Iterable[Metric]:
            return self._registry.collect()

        async with contextlib.AsyncExitStack() as stack:
            if address := settings.prometheus.listen_address:
                stack.enter_context(prometheus.served(*split_address(address), self._registry))
            if settings.statsd:
                await stack.enter_async_context(statsd.sending(settings.statsd, read, env))
            yield
