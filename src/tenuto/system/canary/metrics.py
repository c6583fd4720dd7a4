"""The canary's metrics, for Prometheus."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from tenuto.system.canary.passes import Outcome, Result
from tenuto.wire.address import BadAddress, split_address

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

    @contextlib.contextmanager
    def served(self, address: str) -> Iterator[None]:
        host, port = split_address(address)
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise BadAddress(f"Cannot serve metrics on {address}: {error.strerror}.") from None
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
