"""Reads the file that names a group of clusters, in the shape of Cadence's `clusterGroupMetadata`.

A whole configuration of Cadence's will do: its other sections are passed over.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from tenuto.configuring import BadSetting, Layers, Section, named, nearest, read_file
from tenuto.core.group import Forwarding, Group, Member
from tenuto.wire.address import split_addresses

SECRET = "TENUTO_CLUSTER_SECRET"

_SECRET_LENGTH = 16
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_POLICIES: dict[str, Forwarding] = {
    "noop": "nothing",
    "selected-apis-forwarding": "writes",
    "selected-apis-forwarding-v2": "writes",
    "all-domain-apis-forwarding": "everything",
    "all-domain-apis-forwarding-v2": "everything",
}


class _Cluster(Section, frozen=True):
    initial_failover_version: Annotated[int, Meta(ge=0)]
    rpc_address: str = ""
    rpc_transport: Literal["grpc"] = "grpc"
    enabled: bool = True
    # Cadence's, which are passed over.
    rpc_name: Any = None
    new_initial_failover_version: Any = None
    authorization_provider: Any = None
    tls: Any = None

    def __post_init__(self) -> None:
        if self.enabled:
            if not self.rpc_address:
                raise ValueError("It needs an rpcAddress")
            split_addresses(self.rpc_address)


class _Redirection(Section, frozen=True):
    policy: str = "selected-apis-forwarding-v2"


class _Metadata(Section, frozen=True):
    primary_cluster_name: str
    cluster_group: dict[str, _Cluster]
    current_cluster_name: str = ""
    failover_version_increment: Annotated[int, Meta(ge=2, le=1_000_000)] = 10
    cluster_redirection_policy: _Redirection = _Redirection()


class _File(Section, frozen=True, forbid_unknown_fields=False):
    cluster_group_metadata: _Metadata


def read(file: str | Path, here: str, secret: str) -> Group:
    """`here` takes the place of the file's `currentClusterName`. Raises `BadSetting`."""
    layers = Layers(_File)
    layers.add_file(str(file), read_file(file))
    told = layers.settle().cluster_group_metadata

    def refusal(key: str, why: str) -> BadSetting:
        return layers.refusal(f"clusterGroupMetadata.{key}", why)

    _check_members(told, refusal)
    clusters = {name: each for name, each in told.cluster_group.items() if each.enabled}
    key, here = (
        ("clusterGroup", here) if here else ("currentClusterName", told.current_cluster_name)
    )
    if not here:
        raise refusal(key, "Say which cluster this is, here or with --cluster.")
    for place, name in ((key, here), ("primaryClusterName", told.primary_cluster_name)):
        if name not in clusters:
            raise refusal(place, f"There is no cluster {name!r}. There are: {', '.join(clusters)}.")
    given = told.cluster_redirection_policy.policy or "noop"
    if not (policy := named(given, _POLICIES)):
        why = f"There is no {given!r}. {nearest(given, _POLICIES)}"
        raise refusal("clusterRedirectionPolicy.policy", why)
    if len(clusters) > 1 and len(secret) < _SECRET_LENGTH:
        raise BadSetting(
            f"Set {SECRET} to the same {_SECRET_LENGTH} or more random characters on every server. "
            "The clusters know each other by it."
        )
    members = {n: Member(c.initial_failover_version, c.rpc_address) for n, c in clusters.items()}
    primary, increment = told.primary_cluster_name, told.failover_version_increment
    return Group(here, primary, members, increment, _POLICIES[policy], secret.encode())


def _check_members(told: _Metadata, refusal: Callable[[str, str], BadSetting]) -> None:
    owners: dict[int, str] = {}
    for name, each in told.cluster_group.items():
        key, version = f"clusterGroup.{name}", each.initial_failover_version
        if each.enabled and not _NAME.fullmatch(name):
            raise refusal(key, "A cluster's name may have only letters, digits, _, - and dots.")
        key += ".initialFailoverVersion"
        if each.enabled and version >= told.failover_version_increment:
            raise refusal(key, f"It must be below {told.failover_version_increment}.")
        if (owner := owners.setdefault(version, name)) != name:
            raise refusal(key, f"It is that of {owner}, and each cluster needs its own.")
