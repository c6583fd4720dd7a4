"""Where metrics go, in Cadence's keys."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tenuto.configuring import Section
from tenuto.env import MILLISECOND
from tenuto.wire.address import split_address
from tenuto.wire.values import parse_span

STATSD_PORT = 8125


class Prometheus(Section, frozen=True):
    listen_address: str = ""
    timer_type: Literal["histogram"] = "histogram"

    def __post_init__(self) -> None:
        if self.listen_address and not split_address(self.listen_address, 0)[1]:
            raise ValueError("listenAddress needs a port, as in 127.0.0.1:8000")


class Statsd(Section, frozen=True):
    host_port: str
    prefix: str = "cadence"
    flush_interval: str = "1s"
    flush_bytes: Annotated[int, Meta(ge=512, le=65_000)] = 1432

    def __post_init__(self) -> None:
        split_address(self.host_port, STATSD_PORT)
        if not re.fullmatch(r"[\w.-]{0,100}", self.prefix, re.ASCII):
            raise ValueError("prefix may have up to 100 letters, digits, dots, _ and -")
        if parse_span(self.flush_interval) < 100 * MILLISECOND:
            raise ValueError("flushInterval must be at least 100ms")


class Metrics(Section, frozen=True):
    prometheus: Prometheus = Prometheus()
    statsd: Statsd | None = None
