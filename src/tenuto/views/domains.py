"""A domain's settings in words."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tenuto.views import words
from tenuto.wire import pb
from tenuto.wire.values import instant


def archives(domain: pb.Domain) -> Iterator[tuple[str, str]]:
    """Each that it has, with a label."""
    for label, uri, status in (
        ("History archive", domain.history_archival_uri, domain.history_archival_status),
        ("Visibility archive", domain.visibility_archival_uri, domain.visibility_archival_status),
    ):
        if uri:
            yield label, uri if status == pb.ARCHIVAL_STATUS_ENABLED else f"{uri} (disabled)"


def data(domain: pb.Domain) -> list[tuple[str, str]]:
    """Without the copy of its failovers that is there for Cadence's tools."""
    return sorted((key, text) for key, text in domain.data.items() if key != "FailoverHistory")


def attributes(domain: pb.Domain) -> list[tuple[str, str]]:
    """Each cluster attribute, and where it is active."""
    return sorted(
        (f"{scope}.{name}", info.active_cluster_name)
        for scope, named in domain.active_clusters.active_clusters_by_cluster_attribute.items()
        for name, info in named.cluster_attributes.items()
    )


def mode(domain: pb.Domain) -> str:
    if not domain.is_global_domain:
        return "local"
    if attributes(domain):
        return "global, active-active"
    return "global, active-passive" if len(domain.clusters) > 1 else "global"


def active_in(domain: pb.Domain) -> str:
    clusters = (domain.active_cluster_name, *(cluster for _, cluster in attributes(domain)))
    return ", ".join(dict.fromkeys(clusters)) + " (failing over)" * domain.HasField("failover_info")


def handover(domain: pb.Domain) -> str:
    """Empty unless a graceful failover is under way."""
    if not domain.HasField("failover_info"):
        return ""
    until = words.time(instant(domain.failover_info.failover_expire_timestamp))[:19]
    return f"{domain.active_cluster_name} waits for the last changes, at most until {until}Z"


class Move(NamedTuple):
    at: int
    kind: str
    source: str  # Empty if the attribute is new.
    target: str
    attribute: str  # Empty for the domain itself.


def moves(events: Iterable[pb.FailoverEvent]) -> Iterator[Move]:
    for event in events:
        for move in event.cluster_failovers:
            yield Move(
                instant(event.created_time),
                "graceful" if event.failover_type == pb.FAILOVER_TYPE_GRACEFUL else "forced",
                move.from_cluster.active_cluster_name,
                move.to_cluster.active_cluster_name,
                attribute_name(move.cluster_attribute),
            )


def attribute_name(attribute: pb.ClusterAttribute) -> str:
    return f"{attribute.scope}.{attribute.name}" if attribute.scope else ""
