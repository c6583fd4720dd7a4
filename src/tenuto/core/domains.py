"""Domains: their settings, and the rules for changing them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag

import msgspec

from tenuto.core import builtin, checks
from tenuto.env import DAY
from tenuto.wire import lanes, limits, pb
from tenuto.wire.errors import BadRequest
from tenuto.wire.lanes import Policy
from tenuto.wire.values import duration, recast, span, timestamp

CLUSTER = "cluster0"
DEFAULT = "default"
DEFAULT_RETENTION = 30 * DAY
LOCAL_VERSION = -24
"""The failover version of a domain that is not replicated."""

_NAME = re.compile(r"[a-zA-Z0-9-]+")
_SETTINGS = (
    "description",
    "owner_email",
    "data",
    "workflow_execution_retention_period",
    "bad_binaries",
    "delete_bad_binary",
    "history_archival_status",
    "history_archival_uri",
    "visibility_archival_status",
    "visibility_archival_uri",
    "clusters",
)
_FAILOVER = ("active_cluster_name", "active_clusters", "failover_timeout")


class Archive(IntFlag):
    HISTORY = 1
    VISIBILITY = 2

    @property
    def uri_field(self) -> str:
        return f"{self.name}_archival_uri".lower()

    @property
    def status_field(self) -> str:
        return f"{self.name}_archival_status".lower()

    def is_enabled(self, record: pb.Domain) -> bool:
        return bool(getattr(record, self.status_field) == pb.ARCHIVAL_STATUS_ENABLED)


@dataclass(frozen=True, slots=True)
class Domain:
    """A domain's record, with what every call needs already read out of it."""

    record: pb.Domain
    id: str
    name: str
    version: int
    retention: int
    bad_binaries: frozenset[str]
    takes_starts: bool
    is_deleted: bool
    lanes: Mapping[str, Policy]  # By workflow type.
    archives: int  # The `Archive` flags of those that are enabled.

    def archive_uri(self, kind: Archive) -> str:
        return str(getattr(self.record, kind.uri_field))

    @classmethod
    def of(cls, record: pb.Domain) -> "Domain":
        return cls(
            record,
            record.id,
            record.name,
            record.failover_version,
            span(record.workflow_execution_retention_period),
            frozenset(record.bad_binaries.binaries),
            record.status == pb.DOMAIN_STATUS_REGISTERED,
            record.status == pb.DOMAIN_STATUS_DELETED,
            {
                key.removeprefix(lanes.PREFIX): lanes.parse(text, is_keyed=False)
                for key, text in _lanes(record).items()
            },
            sum(kind.value for kind in Archive if kind.is_enabled(record)),
        )


def _lanes(record: pb.Domain) -> dict[str, str]:
    return {key: text for key, text in record.data.items() if key.startswith(lanes.PREFIX)}


def with_lane(old: pb.Domain, workflow_type: str, policy: Policy) -> pb.Domain:
    record = recast(old, pb.Domain)
    record.data[lanes.PREFIX + workflow_type] = msgspec.json.encode(policy).decode()
    if not policy.binds:
        del record.data[lanes.PREFIX + workflow_type]
    return _checked(record)


def default_registration() -> pb.RegisterDomainRequest:
    return pb.RegisterDomainRequest(
        name=DEFAULT, workflow_execution_retention_period=duration(DEFAULT_RETENTION)
    )


def built_in(name: str) -> pb.Domain:
    request = pb.RegisterDomainRequest(
        name=name,
        description="The server's own workflows",
        workflow_execution_retention_period=duration(builtin.RETENTION_DAYS * DAY),
    )
    return register(request, builtin.IDS[name])


def register(request: pb.RegisterDomainRequest, domain_id: str) -> pb.Domain:
    checks.name(request.name, "domain")
    if not _NAME.fullmatch(request.name):
        raise BadRequest(f"The domain {request.name!r} may have only letters, digits and dashes.")
    record = recast(
        request,
        pb.Domain,
        id=domain_id,
        status=pb.DOMAIN_STATUS_REGISTERED,
        active_cluster_name=request.active_cluster_name or CLUSTER,
        clusters=request.clusters or [pb.ClusterReplicationConfiguration(cluster_name=CLUSTER)],
        failover_version=0 if request.is_global_domain else LOCAL_VERSION,
        bad_binaries=pb.BadBinaries(),
    )
    return _checked(record)


def update(old: pb.Domain, request: pb.UpdateDomainRequest, now: int) -> pb.Domain:
    paths = list(request.update_mask.paths)
    if unknown := set(paths).difference(_SETTINGS, _FAILOVER):
        raise BadRequest(f"{min(unknown)!r} is not a setting of a domain.")
    record = recast(old, pb.Domain)
    for path in paths:
        match path:
            case "data":
                record.data.update(request.data)
                if _lanes(record) != _lanes(old):
                    raise BadRequest(
                        f"Data under {lanes.PREFIX} changes only by `tenuto lane set`."
                    )
            case "bad_binaries":
                for checksum, info in request.bad_binaries.binaries.items():
                    stamped = recast(info, pb.BadBinaryInfo, created_time=timestamp(now))
                    record.bad_binaries.binaries[checksum].CopyFrom(stamped)
            case "delete_bad_binary":
                if request.delete_bad_binary not in record.bad_binaries.binaries:
                    raise BadRequest(f"{request.delete_bad_binary!r} is not a bad binary.")
                del record.bad_binaries.binaries[request.delete_bad_binary]
            case "failover_timeout":
                pass  # With one cluster, a failover has nothing to wait for.
            case _:
                record.ClearField(path)
                record.MergeFrom(pb.Domain(**{path: getattr(request, path)}))
    return _checked(record)


def fail_over(old: pb.Domain, request: pb.FailoverDomainRequest) -> pb.Domain:
    """Only this cluster can be the target, and a failover to the active cluster changes nothing."""
    if not old.is_global_domain:
        raise BadRequest(f"The domain {old.name} is local, so it cannot fail over.")
    if not (request.domain_active_cluster_name or request.HasField("active_clusters")):
        raise BadRequest("A failover needs the cluster that is to be active.")
    target = request.domain_active_cluster_name or CLUSTER
    _checked(
        recast(old, pb.Domain, active_cluster_name=target, active_clusters=request.active_clusters)
    )
    return old


def deprecate(old: pb.Domain) -> pb.Domain:
    if old.name in builtin.IDS:
        raise BadRequest(f"The server needs the domain {old.name} for its own workflows.")
    return recast(old, pb.Domain, status=pb.DOMAIN_STATUS_DEPRECATED)


def delete(old: pb.Domain) -> pb.Domain:
    """The record stays, under a name that nobody can ask for, while its runs expire."""
    if old.status != pb.DOMAIN_STATUS_DEPRECATED:
        raise BadRequest(f"Deprecate the domain {old.name} before deleting it.")
    return recast(old, pb.Domain, status=pb.DOMAIN_STATUS_DELETED, name=f"deleted/{old.id}")


def _checked(record: pb.Domain) -> pb.Domain:
    shortest = 0 if Archive.HISTORY.is_enabled(record) else DAY
    if span(record.workflow_execution_retention_period) < shortest:
        raise BadRequest(
            "A domain's retention period must be at least one day, unless it archives history."
        )
    named = {record.active_cluster_name, *(entry.cluster_name for entry in record.clusters)}
    for scope in record.active_clusters.active_clusters_by_cluster_attribute.values():
        named.update(info.active_cluster_name for info in scope.cluster_attributes.values())
    if unknown := named - {CLUSTER}:
        raise BadRequest(f"There is no cluster {min(unknown)!r}. This server is {CLUSTER}.")
    for kind in Archive:
        if not kind.is_enabled(record):
            setattr(record, kind.status_field, pb.ARCHIVAL_STATUS_DISABLED)
    if len(record.bad_binaries.binaries) > limits.BAD_BINARIES:
        raise BadRequest(f"A domain may list at most {limits.BAD_BINARIES} bad binaries.")
    checks.size(record.ByteSize(), "domain's record")
    Domain.of(record)  # Which checks its lanes.
    return record
