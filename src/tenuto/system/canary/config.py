"""The canary's configuration, in the shape of Cadence's."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from msgspec import Meta, field

from tenuto.configuring import Layers, Section, nearest
from tenuto.metrics.config import Metrics
from tenuto.wire.values import parse_span


class Cron(Section, frozen=True):
    cron_schedule: str = "@every 30s"
    cron_execution_timeout: str = "18m"
    start_job_timeout: str = "9m"  # For one pass.


class Canary(Section, frozen=True):
    domains: Annotated[list[str], Meta(min_length=1)] = field(
        default_factory=lambda: ["cadence-canary"]
    )
    excludes: list[str] = []
    canary_domain_clusters: list[str] = []
    cross_cluster_test_mode: str = ""  # The case that it would switch on always runs.
    case_timeout: str = "3m"
    cron: Cron = field(default_factory=Cron)


class Server(Section, frozen=True):
    address: str = ""
    service: str = ""
    host: str = ""
    tls_ca_file: str = ""


class Config(Section, frozen=True):
    canary: Canary = field(default_factory=Canary)
    cadence: Server = field(default_factory=Server)
    metrics: Metrics = field(default_factory=Metrics)
    log: Any = None  # The command's flags say how it logs.


def parse(files: Mapping[str, bytes], cases: Collection[str]) -> Config:
    """A later file overrides an earlier one. Raises `BadSetting`."""
    layers = Layers(Config)
    for name, data in files.items():
        layers.add_file(name, data)
    config = layers.settle()
    canary, server = config.canary, config.cadence
    for number, case in enumerate(canary.excludes):
        if case not in cases:
            why = f"There is no case {case!r}. {nearest(case, cases)}"
            raise layers.refusal(f"canary.excludes[{number}]", why)
    for key, span in {
        "canary.caseTimeout": canary.case_timeout,
        "canary.cron.startJobTimeout": canary.cron.start_job_timeout,
        "canary.cron.cronExecutionTimeout": canary.cron.cron_execution_timeout,
    }.items():
        try:
            if not parse_span(span):
                raise ValueError("It must be above zero")
        except ValueError as error:
            raise layers.refusal(key, str(error)) from None
    if server.host and not server.address:
        why = "Give cadence.address. The canary speaks gRPC, not TChannel."
        raise layers.refusal("cadence.host", why)
    return config
