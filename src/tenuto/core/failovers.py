"""Moves a global domain between clusters, and merges the clusters' records of it.

Settings have one writer, the primary cluster, and a count. Where a domain is active may be changed
anywhere, and the higher failover version holds, for the domain and for each attribute apart.
"""

import json
from collections.abc import Iterator
from typing import Any

from tenuto.core import checks, domains, placement
from tenuto.core.group import Group
from tenuto.core.placement import Failover, Move, attributes_of
from tenuto.env import Env
from tenuto.wire import limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.values import instant, recast, span, timestamp, to_datetime

_IN_DATA = 5
_PLACEMENT = ("active_cluster_name", "failover_version", "failover_info", "active_clusters")


def is_asked(request: pb.UpdateDomainRequest) -> bool:
    return any(path in domains.FAILOVER_PATHS for path in request.update_mask.paths)


def of_update(request: pb.UpdateDomainRequest) -> pb.FailoverDomainRequest:
    paths = set(request.update_mask.paths)
    if settings := paths.difference(domains.FAILOVER_PATHS):
        raise BadRequest(f"A failover cannot also change {min(settings)!r}. Send the two apart.")
    asked = {path: getattr(request, path) for path in paths}
    target = asked.pop("active_cluster_name", "")
    return pb.FailoverDomainRequest(domain_active_cluster_name=target, **asked)


def fail_over(
    old: pb.Domain, request: pb.FailoverDomainRequest, group: Group, env: Env, *, may_add: bool
) -> pb.Domain:
    """To where it is already active, it only ends the wait of a graceful one."""
    asked, known = dict(attributes_of(request)), dict(attributes_of(old))
    target, timeout = request.domain_active_cluster_name, span(request.failover_timeout)
    targets = [target, *(info.active_cluster_name for info in asked.values())]
    _check(old, request, group, targets, now := env.clock.now())
    if not may_add and (unknown := asked.keys() - known):
        raise BadRequest(
            f"The domain {old.name} has no cluster attribute {min(unknown)!r}. "
            "Add it with `tenuto domain update --active_clusters`."
        )
    record, moves = recast(old, pb.Domain), list[Move]()
    for attribute, info in asked.items():
        scope, _, name = attribute.partition(".")
        new = record.active_clusters.active_clusters_by_cluster_attribute[scope]
        before = known.get(attribute, pb.ActiveClusterInfo())
        if (cluster := info.active_cluster_name) != before.active_cluster_name:
            version = group.next_version(cluster, before.failover_version)
            new.cluster_attributes[name].active_cluster_name = cluster
            new.cluster_attributes[name].failover_version = version
            source = (before.active_cluster_name, before.failover_version)
            moves.append(Move(attribute, *source, cluster, version))
    target = record.active_cluster_name = target or old.active_cluster_name
    # Cadence raises this at an attribute's failover too, which could undo another cluster's.
    record.failover_version = group.next_version(target, old.failover_version)
    if target != old.active_cluster_name:
        source = (old.active_cluster_name, old.failover_version)
        moves.append(Move("", *source, target, record.failover_version))
    if not timeout:
        record = force(record, old) if old.HasField("failover_info") else record
        record.ClearField("failover_info")
    elif moves:
        record.failover_info.CopyFrom(
            pb.FailoverInfo(
                failover_version=record.failover_version,
                failover_start_timestamp=timestamp(now),
                failover_expire_timestamp=timestamp(now + timeout),
            )
        )
    if moves:
        ledger = placement.ledger(old)
        event = Failover(env.new_id(), now, bool(timeout), request.reason, moves)
        ledger.failovers = [*ledger.failovers, event][-limits.FAILOVERS_KEPT :]
        placement.keep(record, ledger)
    return placement.checked(record, group)


def _check(
    old: pb.Domain, request: pb.FailoverDomainRequest, group: Group, targets: list[str], now: int
) -> None:
    if not old.is_global_domain:
        raise BadRequest(f"The domain {old.name} is local, so it cannot fail over.")
    if not any(targets) or not all(targets[1:]):
        raise BadRequest("A failover needs the cluster that is to be active.")
    placement.check_attributes(request)
    checks.length(request.reason, "reason")
    for cluster in filter(None, targets):
        group.check(cluster)
    timeout = span(request.failover_timeout)
    if not 0 <= timeout <= limits.GRACEFUL_FAILOVER:
        raise BadRequest("A graceful failover's timeout must be between 0 and 300 s.")
    if timeout and (len(targets) > 1 or any(attributes_of(old))):
        raise BadRequest(f"The domain {old.name} is active-active, so its failovers are forced.")
    is_pending = instant(old.failover_info.failover_expire_timestamp) > now
    if timeout and is_pending and targets[0] != old.active_cluster_name:
        raise BadRequest(
            f"The domain {old.name} is still failing over to {old.active_cluster_name}. "
            "Wait for that, or force this one."
        )


def complete(ours: pb.Domain, awaited: pb.Domain) -> pb.Domain:
    """End the wait of a graceful failover, unless another failover has come since."""
    is_same = ours.failover_version == awaited.failover_version
    return recast(ours, pb.Domain, failover_info=None) if is_same else ours


def force(ours: pb.Domain, awaited: pb.Domain) -> pb.Domain:
    """Like `complete`, when the old cluster has not been heard out. Its history then says so."""
    record, book = recast(complete(ours, awaited), pb.Domain), placement.ledger(ours)
    for event in book.failovers:
        if any(not m.attribute and m.version == awaited.failover_version for m in event.moves):
            event.is_graceful = False
    placement.keep(record, book)
    return record


def handing(record: pb.Domain) -> list[str]:
    """The clusters that a graceful failover waits for: the one that it was asked to leave, and any
    that others have made active since."""
    moves = [m for e in placement.ledger(record).failovers for m in e.moves if not m.attribute]
    own = [move for move in moves if move.version == record.failover_version]
    since = min((move.source_version for move in own), default=record.failover_version)
    found = {move.source for move in own} | {move.target for move in moves if move.version > since}
    return sorted(found - {record.active_cluster_name})


def merge(ours: pb.Domain, theirs: pb.Domain) -> pb.Domain:
    """In whichever order records are merged, all clusters end with the same."""
    books = [(record, placement.ledger(record)) for record in (ours, theirs)]
    settled, ledger = max(books, key=lambda book: book[1].revision)
    placed, _ = max(
        books, key=lambda book: (book[0].failover_version, not book[0].HasField("failover_info"))
    )
    record = recast(settled, pb.Domain, **dict.fromkeys(_PLACEMENT))
    record.MergeFrom(
        pb.Domain(**{f.name: v for f, v in placed.ListFields() if f.name in _PLACEMENT})
    )
    scopes = record.active_clusters.active_clusters_by_cluster_attribute
    for attribute, info in (*attributes_of(ours), *attributes_of(theirs)):
        scope, _, name = attribute.partition(".")
        if info.failover_version >= scopes[scope].cluster_attributes[name].failover_version:
            scopes[scope].cluster_attributes[name].CopyFrom(info)
    both = (event for _, each in books for event in each.failovers)
    events = {event.id: event for event in sorted(both, key=lambda event: not event.is_graceful)}
    ledger.failovers = [events[key] for key in sorted(events)[-limits.FAILOVERS_KEPT :]]
    placement.keep(record, ledger)
    return record


def history(record: pb.Domain) -> Iterator[pb.FailoverEvent]:
    """The latest first."""
    for event in reversed(placement.ledger(record).failovers):
        yield pb.FailoverEvent(
            id=event.id,
            created_time=timestamp(event.at),
            failover_type=pb.FAILOVER_TYPE_GRACEFUL
            if event.is_graceful
            else pb.FAILOVER_TYPE_FORCE,
            cluster_failovers=map(_cluster_failover, event.moves),
        )


def _cluster_failover(move: Move) -> pb.ClusterFailover:
    scope, _, name = move.attribute.partition(".")
    source: Any = {"active_cluster_name": move.source, "failover_version": move.source_version}
    return pb.ClusterFailover(
        from_cluster=source if move.source else None,
        to_cluster={"active_cluster_name": move.target, "failover_version": move.version},
        cluster_attribute={"scope": scope, "name": name} if move.attribute else None,
    )


def shown(stored: pb.Domain) -> pb.Domain:
    """As Cadence's tools expect it, with the latest failovers of the whole domain in its data."""
    if not any(key in stored.data for key in domains.OWN_KEYS):
        return stored
    record = recast(stored, pb.Domain)
    for key in domains.OWN_KEYS:
        record.data.pop(key, None)
    latest = [
        {
            "eventTime": to_datetime(event.at).isoformat().replace("+00:00", "Z"),
            "fromCluster": move.source,
            "toCluster": move.target,
            "failoverType": "Grace" if event.is_graceful else "Force",
            "reason": event.reason,
        }
        for event in reversed(placement.ledger(stored).failovers)
        for move in event.moves
        if not move.attribute
    ]
    if latest:
        record.data["FailoverHistory"] = json.dumps(latest[:_IN_DATA])
    return record
