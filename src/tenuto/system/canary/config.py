"""The canary's configuration, in the shape of Cadence's."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct, field

from tenuto.metrics.config import Metrics
from tenuto.wire.values import parse_span


class _Section(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Cron(_Section):
    cron_schedule: str = "@every 30s"
    cron_execution_timeout: str = "18m"
    start_job_timeout: str = "9m"  # For one pass.


class Canary(_Section):
    domains: Annotated[list[str], Meta(min_length=1)] = field(
        default_factory=lambda: ["cadence-canary"]
    )
    excludes: list[str] = []
    canary_domain_clusters: list[str] = []
    cross_cluster_test_mode: str = ""  # The case that it would switch on always runs.
    case_timeout: str = "3m"
    cron: Cron = field(default_factory=Cron)


class Server(_Section):
    address: str = ""
    service: str = ""
    host: str = ""
    tls_ca_file: str = ""


class Config(_Section):
    canary: Canary = field(default_factory=Canary)
    cadence: Server = field(default_factory=Server)
    metrics: Metrics = field(default_factory=Metrics)
    log: Any = None  # The command's flags say how it logs.


def _merged(base: Any, over: Any) -> Any:
    """A key without a value counts as left out."""
    if not isinstance(over, dict):
        return over
    base = base if isinstance(base, dict) else {}
    return base | {k: _merged(base.get(k), v) for k, v in over.items() if v is not None}


def parse(texts: Iterable[str], cases: Iterable[str]) -> Config:
    """A later text overrides an earlier one. Raises `ValueError`."""
    values: Any = {}
    try:
        for text in texts:
            values = _merged(values, yaml.safe_load(text) or {})
        config = msgspec.convert(values, Config)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ValueError(str(error)) from None
    canary, server = config.canary, config.cadence
    if unknown := set(canary.excludes).difference(known := list(cases)):
        raise ValueError(f"There is no case {min(unknown)!r}. The cases are {', '.join(known)}")
    for span in (
        canary.case_timeout,
        canary.cron.start_job_timeout,
        canary.cron.cron_execution_timeout,
    ):
        if not parse_span(span):
            raise ValueError("A timeout must be above zero")
    if server.host and not server.address:
        raise ValueError("Give cadence.address. The canary speaks gRPC, not TChannel")
    return config
