"""Metrics in the form that Prometheus's client has for them, and their text."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server

from tenuto.metrics.series import Counter, Histogram, Series
from tenuto.wire.address import BadAddress


class Collector:
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


def family(series: Series) -> Metric:
    """Any thread may call this. The copies that it begins with are each made in one step."""
    return _histogram(series) if isinstance(series, Histogram) else _counter(series)


def _counter(counter: Counter) -> Metric:
    metric = Metric(counter.name.removesuffix("_total"), counter.meaning, counter.kind)
    for values, value in counter.read().items():
        metric.add_sample(counter.name, dict(zip(counter.labels, values, strict=True)), value)
    return metric


def _histogram(histogram: Histogram) -> Metric:
    name, scale = histogram.name, histogram.scale
    metric = Metric(name, histogram.meaning, "histogram")
    bounds = [*(str(bound / scale) for bound in histogram.bounds), "+Inf"]
    for values, (*counts, total) in histogram.rows.copy().items():
        labels = dict(zip(histogram.labels, values, strict=True))
        for bound, count in zip(bounds, itertools.accumulate(counts), strict=True):
            metric.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
        metric.add_sample(f"{name}_count", labels, sum(counts))
        metric.add_sample(f"{name}_sum", labels, total / scale)
    return metric


def text(families: Iterable[Metric]) -> bytes:
    def of(metric: Metric) -> bytes:
        lines, name = generate_latest(Collector(lambda: [metric])), metric.name.encode()
        if metric.type == "counter" and metric.samples[0].name == metric.name:
            # Cadence's counters lack the suffix that the library puts in a counter's heading.
            return lines.replace(name + b"_total ", name + b" ", 2)
        return lines

    return b"".join(of(metric) for metric in families if metric.samples)


@contextlib.contextmanager
def served(host: str, port: int, registry: CollectorRegistry) -> Iterator[None]:
    """From a thread, so also while the event loop is blocked."""
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise BadAddress(f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
