"""The lines that go to statsd. The real one receives them in tests/clients."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.clock import virtual_env
from tenuto.env import SECOND
from tenuto.metrics import statsd
from tenuto.metrics.config import Statsd
from tenuto.metrics.prometheus import family
from tenuto.metrics.series import LATENCIES, Counter, Gauge, Histogram


def test_counters_send_their_growth_and_a_gauge_that_is_gone_ends_at_zero():
    changes, counter = statsd.Changes(), Counter("runs", "", ("tasklist", "domain"))
    gauge = Gauge("backlog", "", ("domain",))
    counter.add(("a.b:1|c\nx", "shop"), 20)
    gauge.add(("",), 10)
    key = "runs.domain.shop.tasklist.a_b_1_c_x"

    def flush(*series):
        return list(changes.lines(map(family, series)))

    assert flush(counter, gauge) == [f"{key}:20|c", "backlog.domain._:10|g"]
    counter.add(("a.b:1|c\nx", "shop"))
    assert flush(counter) == [f"{key}:1|c", "backlog.domain._:0|g"]
    assert flush(counter) == []


@given(st.lists(st.integers(0, 1000 * SECOND), min_size=1, max_size=60))
def test_timings_keep_their_count_and_while_they_are_few_their_sum(values):
    histogram = Histogram("cadence_latency", "", (), LATENCIES, SECOND)
    for value in values:
        histogram.observe((), value)
    lines = [line.split(":")[1].split("|") for line in statsd.Changes().lines([family(histogram)])]
    assert sum(1 / float(rate[0][1:] if rate else 1) for _, _, *rate in lines) == pytest.approx(
        len(values)
    )
    if len(values) <= 20:
        sent = sum(float(line[0]) for line in lines)
        assert sent == pytest.approx(sum(values) / 1000, abs=0.001)


async def test_packets_are_bounded_and_the_last_counts_go_out_at_the_end():
    counter, env = Counter("runs", "", ("number",)), virtual_env()

    async def read():
        return [family(counter)]

    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(10)
        settings = Statsd(f"127.0.0.1:{udp.getsockname()[1]}", "shop", flush_bytes=512)
        async with statsd.sending(settings, read, env):
            for number in range(100):
                counter.add((str(number),))
        lines = []
        while len(lines) < 100:
            packet = udp.recv(65_536)
            assert len(packet) <= 512
            lines += packet.decode().split("\n")
    assert lines == [f"shop.runs.number.{number}:1|c" for number in range(100)]
