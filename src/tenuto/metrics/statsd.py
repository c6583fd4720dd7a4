"""Sends statsd what has changed since the last flush, under the keys that Cadence would use."""

import asyncio
import contextlib
import functools
import itertools
import logging
import math
import re
import socket
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator

from prometheus_client import Metric

from tenuto.env import SECOND, Env, resolve
from tenuto.metrics.config import STATSD_PORT, Statsd
from tenuto.wire.address import split_address
from tenuto.wire.values import parse_span

log = logging.getLogger(__name__)

type Read = Callable[[], Awaitable[Iterable[Metric]]]

_TIMINGS = 20  # Of a series in one flush. A sample rate stands for the rest.
_BURST, _BURST_PAUSE = 32, 0.005  # A receiver's buffer holds only a hundred or so packets.
_REST = 50  # Times the cost of a flush, so that a great many series take 2% of a core.
_IS_TIME = re.compile("latency|seconds")


@functools.lru_cache(maxsize=4096)
def _word(value: str) -> str:
    return re.sub(r"[^\w-]", "_", value, flags=re.ASCII) or "_"


def _number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


def _key(name: str, labels: dict[str, str]) -> str:
    pairs = (f".{label}.{_word(value)}" for label, value in sorted(labels.items()) if label != "le")
    return name + "".join(pairs)


def _timings(bounds: list[float], below: list[float], total: float) -> list[float]:
    """Values with these buckets' distribution, moved within their buckets to have their mean."""
    count = min(int(below[-1]), _TIMINGS)
    places = [bisect_left(below, (n + 0.5) * below[-1] / count) for n in range(count)]
    lows = [bounds[place - 1] if place else 0 for place in places]
    highs = [bounds[place] if bounds[place] < math.inf else total for place in places]
    share = (total / below[-1] * count - sum(lows)) / (sum(highs) - sum(lows) or 1)
    share = min(max(share, 0), 1)
    return [low + (high - low) * share for low, high in zip(lows, highs, strict=True)]


class Changes:
    """Turns totals into statsd's lines. Names that differ only in punctuation share a key."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, ...], list[float]] = {}
        self._gauges: set[str] = set()

    def lines(self, families: Iterable[Metric]) -> Iterator[str]:
        gauges = dict.fromkeys(self._gauges, 0.0)  # Statsd would repeat one that is gone.
        self._gauges = set()
        for metric in families:
            if metric.type == "histogram":
                yield from self._timers(metric)
            elif metric.type == "counter":
                yield from self._counters(metric)
            else:
                for sample in metric.samples:
                    self._gauges.add(key := _key(sample.name, sample.labels))
                    gauges[key] = gauges.get(key, 0) + sample.value
        yield from (f"{key}:{_number(value)}|g" for key, value in gauges.items())

    def _growth(self, name: str, labels: dict[str, str], totals: list[float]) -> list[float]:
        series = (name, *labels.values())
        before, self._totals[series] = self._totals.get(series, [0.0] * len(totals)), totals
        return [now - then for now, then in zip(totals, before, strict=True)]

    def _counters(self, metric: Metric) -> Iterator[str]:
        for name, labels, value, *_ in metric.samples:
            is_count = value and not name.endswith("_created")
            if is_count and (growth := self._growth(name, labels, [value])[0]):
                yield f"{_key(name, labels)}:{_number(growth)}|c"

    def _timers(self, metric: Metric) -> Iterator[str]:
        scale, buckets = 1000 if _IS_TIME.search(metric.name) else 1, {}
        for name, labels, value, *_ in metric.samples:
            if name.endswith("_bucket"):
                buckets[labels["le"]] = value
            elif name.endswith("_sum"):  # It follows its series' buckets.
                *below, total = self._growth(name, labels, [*buckets.values(), value])
                if below[-1]:
                    key = _key(metric.name, labels)
                    timings = _timings([*map(float, buckets)], below, total)
                    rate = f"|@{len(timings) / below[-1]:.9f}" if below[-1] > _TIMINGS else ""
                    yield from (f"{key}:{_number(each * scale)}|ms{rate}" for each in timings)


def packets(lines: Iterable[str], size: int) -> Iterator[bytes]:
    packet = ""
    for line in lines:
        if packet and len(packet) + 1 + len(line) > size:
            yield packet.encode()
            packet = ""
        packet = f"{packet}\n{line}" if packet else line
    if packet:
        yield packet.encode()


class _Sender:
    def __init__(self, settings: Statsd) -> None:
        self.cost = 0  # The CPU that the last flush took.
        self._settings = settings
        self._changes = Changes()
        self._is_troubled = False

    def send(self, families: Iterable[Metric]) -> None:
        began = time.thread_time()
        self._send(families)
        self.cost = round((time.thread_time() - began) * SECOND)

    def _send(self, families: Iterable[Metric]) -> None:
        """It blocks. The name is looked up each time, since statsd may come later, or move."""
        settings = self._settings
        prefix = f"{settings.prefix}." if settings.prefix else ""
        try:
            where = split_address(settings.host_port, STATSD_PORT)
            found = socket.getaddrinfo(*where, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = min(found)  # IPv4 first, as statsd listens by default.
            lines = (prefix + line for line in self._changes.lines(families))
            with socket.socket(family, kind) as udp:
                for burst in itertools.batched(
                    packets(lines, settings.flush_bytes), _BURST, strict=False
                ):
                    for packet in burst:
                        udp.sendto(packet, address)
                    time.sleep(_BURST_PAUSE)
        except (OSError, UnicodeError) as error:
            if not self._is_troubled:
                log.warning("Cannot send metrics to statsd at %s: %s", settings.host_port, error)
            self._is_troubled = True
        else:
            self._is_troubled = False


@contextlib.asynccontextmanager
async def sending(settings: Statsd, read: Read, env: Env) -> AsyncIterator[None]:
    """For the length of the block, and once more at its end. A thread goes through what is read."""
    sender, interval = _Sender(settings), parse_span(settings.flush_interval)
    sleep = asyncio.get_running_loop().create_future()
    is_last = False

    async def run() -> None:
        nonlocal sleep
        while True:
            await env.wait(sleep, max(interval, _REST * sender.cost))
            was_last, sleep = is_last, asyncio.get_running_loop().create_future()
            await env.threads.run(functools.partial(sender.send, await read()))
            if was_last:
                return

    task = asyncio.create_task(run())
    try:
        yield
    finally:
        is_last = True
        resolve(sleep, None)
        await task
