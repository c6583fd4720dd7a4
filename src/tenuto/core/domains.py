"""Domains: their settings, and the rules for changing them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import msgspec

from tenuto.core import builtin, checks
from tenuto.core.group import ALONE, Group
from tenuto.core.placement import (
    LEDGER,
    Site,
    attributes_of,
    check_attributes,
    cluster_names,
    ledger,
    revised,
)
from tenuto.core.rights import Groups, groups_of
from tenuto.core.state import LOCAL_VERSION
from tenuto.env import DAY
from tenuto.wire import imports, lanes, limits, pb
from tenuto.wire.errors import BadRequest, ServiceBusy
from tenuto.wire.imports import Origin
from tenuto.wire.lanes import Policy
from tenuto.wire.values import duration, recast, span, timestamp

DEFAULT = "default"
DEFAULT_RETENTION = 30 * DAY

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
OWN_KEYS = (LEDGER, imports.KEY)
FAILOVER_PATHS = ("active_cluster_name", "active_clusters", "failover_timeout")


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
    group: Group
    sites: Mapping[str, Site]  # By cluster attribute; the domain's own is under "".
    clusters: tuple[str, ...]
    left: frozenset[str]  # Those that it no longer has.
    is_replicated: bool
    versions: int  # It grows whenever more of the domain becomes active here. Zero while none is.
    groups: Groups
    origin: Origin | None  # If it was imported.
    is_shut: bool

    @classmethod
    def of(cls, record: pb.Domain, group: Group = ALONE) -> Domain:
        is_ready = not record.HasField("failover_info")
        places: list[tuple[str, Any]] = [("", record), *attributes_of(record)]
        sites = {
            attribute: Site(
                at.active_cluster_name,
                at.failover_version,
                at.active_cluster_name == group.here and is_ready,
            )
            for attribute, at in sorted(places, key=lambda place: place[0])
        }
        clusters = (*cluster_names(record), *(site.cluster for site in sites.values()))
        is_active = any(site.is_here for site in sites.values())
        book = ledger(record)
        is_shared = set(clusters) != {group.here} or book.was_shared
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
            group,
            sites,
            tuple(dict.fromkeys(clusters)),
            frozenset(book.left).difference(clusters),
            record.is_global_domain and is_shared,
            sum(site.version + 1 for site in sites.values()) if is_active else 0,
            groups_of(record),
            origin := _origin(record),
            origin is not None and origin.is_shut,
        )

    def check_not_shut(self) -> None:
        if self.is_shut:
            raise ServiceBusy(
                f"The domain {self.name} is being imported. It takes this call once "
                "`tenuto admin import` has released its runs."
            )

    def archive_uri(self, kind: Archive) -> str:
        return str(getattr(self.record, kind.uri_field))

    @property
    def failovers(self) -> int:
        """It grows with each of them, and is the same in all that have heard of the same."""
        return sum(site.version for site in self.sites.values())

    @property
    def is_awaited(self) -> bool:
        """Whether a graceful failover is bringing it to this cluster."""
        return self.sites[""].cluster == self.group.here and not self.sites[""].is_here

    def attribute_in(self, policy: pb.ActiveClusterSelectionPolicy) -> str:
        """A start's cluster attribute. It means nothing unless the domain is active-active."""
        asked = policy.cluster_attribute
        if len(self.sites) == 1 or not (asked.scope or asked.name):
            return ""
        if (attribute := f"{asked.scope}.{asked.name}") not in self.sites:
            raise BadRequest(
                f"The domain {self.name} has no cluster attribute {attribute[:200]!r}. "
                f"It has {', '.join(list(self.sites)[1:21])}."
            )
        return attribute


def _origin(record: pb.Domain) -> Origin | None:
    text = record.data.get(imports.KEY)
    return None if text is None else msgspec.json.decode(text, type=Origin)


def _check_keys(data: Mapping[str, str]) -> None:
    for key in filter(data.__contains__, OWN_KEYS):
        raise BadRequest(f"The server keeps the key {key} of a domain's data for itself.")


def _lanes(record: pb.Domain) -> dict[str, str]:
    return {key: text for key, text in record.data.items() if key.startswith(lanes.PREFIX)}


def with_lane(old: pb.Domain, workflow_type: str, policy: Policy) -> pb.Domain:
    record = recast(old, pb.Domain)
    record.data[lanes.PREFIX + workflow_type] = msgspec.json.encode(policy).decode()
    if not policy.binds:
        del record.data[lanes.PREFIX + workflow_type]
    return checked(record)


def default_registration() -> pb.RegisterDomainRequest:
    return pb.RegisterDomainRequest(
        name=DEFAULT, workflow_execution_retention_period=duration(DEFAULT_RETENTION)
    )


def built_in(name: str, group: Group) -> pb.Domain:
    request = pb.RegisterDomainRequest(
        name=name,
        description="The server's own workflows",
        workflow_execution_retention_period=duration(builtin.RETENTION_DAYS * DAY),
    )
    return register(request, builtin.IDS[name], group)


def register(request: pb.RegisterDomainRequest, domain_id: str, group: Group) -> pb.Domain:
    checks.name(request.name, "domain")
    if not _NAME.fullmatch(request.name):
        raise BadRequest(f"The domain {request.name!r} may have only letters, digits and dashes.")
    _check_keys(request.data)
    check_attributes(request)
    active = request.active_cluster_name or group.here
    record = recast(
        request,
        pb.Domain,
        id=domain_id,
        status=pb.DOMAIN_STATUS_REGISTERED,
        active_cluster_name=active,
        clusters=request.clusters or [pb.ClusterReplicationConfiguration(cluster_name=active)],
        failover_version=group.next_version(active, 0)
        if request.is_global_domain
        else LOCAL_VERSION,
        bad_binaries=pb.BadBinaries(),
    )
    for _, info in attributes_of(record):
        info.failover_version = group.next_version(info.active_cluster_name, 0)
    return revised(pb.Domain(), checked(record), group)


def update(old: pb.Domain, request: pb.UpdateDomainRequest, now: int) -> pb.Domain:
    paths = list(request.update_mask.paths)
    if unknown := set(paths).difference(_SETTINGS):
        raise BadRequest(f"{min(unknown)!r} is not a setting of a domain.")
    record = recast(old, pb.Domain)
    for path in paths:
        match path:
            case "data":
                record.data.update(request.data)
                _check_keys(request.data)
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
            case _:
                record.ClearField(path)
                record.MergeFrom(pb.Domain(**{path: getattr(request, path)}))
    return checked(record)


def deprecate(old: pb.Domain) -> pb.Domain:
    if old.name in builtin.IDS:
        raise BadRequest(f"The server needs the domain {old.name} for its own workflows.")
    return recast(old, pb.Domain, status=pb.DOMAIN_STATUS_DEPRECATED)


def delete(old: pb.Domain) -> pb.Domain:
    """The record stays, under a name that nobody can ask for, while its runs expire."""
    if old.status != pb.DOMAIN_STATUS_DEPRECATED:
        raise BadRequest(f"Deprecate the domain {old.name} before deleting it.")
    return recast(old, pb.Domain, status=pb.DOMAIN_STATUS_DELETED, name=f"deleted/{old.id}")


def checked(record: pb.Domain) -> pb.Domain:
    shortest = 0 if Archive.HISTORY.is_enabled(record) else DAY
    if span(record.workflow_execution_retention_period) < shortest:
        raise BadRequest(
            "A domain's retention period must be at least one day, unless it archives history."
        )
    for kind in Archive:
        if not kind.is_enabled(record):
            setattr(record, kind.status_field, pb.ARCHIVAL_STATUS_DISABLED)
    if len(record.bad_binaries.binaries) > limits.BAD_BINARIES:
        raise BadRequest(f"A domain may list at most {limits.BAD_BINARIES} bad binaries.")
    checks.size(record.ByteSize(), "domain's record")
    Domain.of(record)  # Which checks its lanes.
    return record
