"""Which clusters a domain has and where it is active, with its ledger of changes to that."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tenuto.core import checks
from tenuto.core.group import Group
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.messages import Record

LEDGER = "tenuto-replication"
"""The key of a global domain's `Ledger` in its data, which clients are not shown."""


class Move(Record):
    attribute: str  # Empty for the domain itself.
    source: str
    source_version: int
    target: str
    version: int


class Failover(Record):
    id: str  # They sort by time.
    at: int
    is_graceful: bool
    reason: str
    moves: list[Move]


class Ledger(Record):
    revision: int = 0  # Of the settings.
    was_shared: bool = False  # Whether it has ever had two clusters.
    joined: dict[str, int] = {}  # The revision at which each later cluster did.
    failovers: list[Failover] = []
    left: list[str] = []


class Site(NamedTuple):
    """Where a domain, or one of its cluster attributes, is active."""

    cluster: str
    version: int
    is_here: bool  # Not yet while a graceful failover waits.


def attributes_of(message: Any) -> Iterator[tuple[str, pb.ActiveClusterInfo]]:
    for scope, named in message.active_clusters.active_clusters_by_cluster_attribute.items():
        yield from ((f"{scope}.{name}", info) for name, info in named.cluster_attributes.items())


def cluster_names(record: pb.Domain) -> list[str]:
    return [entry.cluster_name for entry in record.clusters]


def ledger(record: pb.Domain) -> Ledger:
    return msgspec.json.decode(record.data.get(LEDGER, "[]"), type=Ledger)


def keep(record: pb.Domain, book: Ledger) -> None:
    record.data[LEDGER] = msgspec.json.encode(book).decode()


def revised(old: pb.Domain, record: pb.Domain, group: Group) -> pb.Domain:
    """Count a change of a global domain's settings, and check the clusters that it names."""
    if record.is_global_domain:
        book = ledger(record)
        book.revision += 1
        book.was_shared |= len(record.clusters) > 1
        if new := old.id and sorted(set(cluster_names(record)).difference(cluster_names(old))):
            if back := set(new).intersection(book.left):
                raise BadRequest(
                    f"The cluster {min(back)} has left this domain, so what it has of it is out of "
                    "date. It can join again with an empty store, under a new name."
                )
            book.joined |= dict.fromkeys(new, book.revision)
        book.left += sorted(set(cluster_names(old)).difference(cluster_names(record)))
        keep(record, book)
    return record if record.clusters == old.clusters else checked(record, group)


def check_attributes(message: Any) -> None:
    for scope, named in message.active_clusters.active_clusters_by_cluster_attribute.items():
        if "." in scope:
            raise BadRequest(f"The scope {scope[:100]!r} of a cluster attribute has a dot.")
        checks.name(scope, "scope of a cluster attribute")
        for name in named.cluster_attributes:
            checks.name(name, "name of a cluster attribute")


def checked(record: pb.Domain, group: Group) -> pb.Domain:
    """Of where a domain is kept and active."""
    names, attributes = cluster_names(record), dict(attributes_of(record))
    active = [record.active_cluster_name, *(at.active_cluster_name for at in attributes.values())]
    for cluster in (*names, *active):
        group.check(cluster)
    if not record.is_global_domain and ({*names, *active} != {group.here} or attributes):
        raise BadRequest(
            f"The domain {record.name} is local, so it has no other cluster than {group.here} "
            "and no cluster attributes. Register a global one: --global_domain true"
        )
    if len(set(names)) < len(names):
        raise BadRequest("A cluster is named twice.")
    if outside := set(active).difference(names):
        raise BadRequest(
            f"The domain {record.name} cannot be active in {min(outside)}, which is not among "
            f"its clusters: {', '.join(names)}. Add it first, or fail over before it leaves."
        )
    if len(attributes) > limits.CLUSTER_ATTRIBUTES:
        raise BadRequest(f"A domain may have {limits.CLUSTER_ATTRIBUTES} cluster attributes.")
    return record
