"""Reads the file that names a group of clusters, in the shape of Cadence's `clusterGroupMetadata`.

A whole configuration of Cadence's will do: other sections and keys are passed over.
"""

import re
from typing import Annotated, Literal

import msgspec
import yaml
from msgspec import Meta, Struct, field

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


class _Cluster(Struct, rename="camel"):
    initial_failover_version: Annotated[int, Meta(ge=0)]
    rpc_address: str = ""
    rpc_transport: Literal["grpc"] = "grpc"
    enabled: bool = True


class _Redirection(Struct, forbid_unknown_fields=True):
    policy: str = "selected-apis-forwarding-v2"


class _Metadata(Struct, rename="camel"):
    primary_cluster_name: str
    cluster_group: dict[str, _Cluster]
    current_cluster_name: str = ""
    failover_version_increment: Annotated[int, Meta(ge=2, le=1_000_000)] = 10
    cluster_redirection_policy: _Redirection = field(default_factory=_Redirection)


class _File(Struct, rename="camel"):
    cluster_group_metadata: _Metadata


def parse(data: bytes, here: str, secret: str) -> Group:
    """`here` takes the place of the file's `currentClusterName`. Raises `ValueError`."""
    try:
        told = msgspec.convert(yaml.safe_load(data), _File, strict=False).cluster_group_metadata
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ValueError(str(error)) from None
    clusters = {name: each for name, each in told.cluster_group.items() if each.enabled}
    here, increment = here or told.current_cluster_name, told.failover_version_increment
    if not here:
        raise ValueError("Say which cluster this is, with --cluster or currentClusterName.")
    for name in (here, told.primary_cluster_name):
        if name not in clusters:
            raise ValueError(f"There is no cluster {name!r}. There are: {', '.join(clusters)}.")
    for name, each in clusters.items():
        _check(name, each, increment)
    if len({each.initial_failover_version for each in told.cluster_group.values()}) < len(
        told.cluster_group
    ):
        raise ValueError("No two clusters may have the same initialFailoverVersion.")
    if (policy := told.cluster_redirection_policy.policy.lower() or "noop") not in _POLICIES:
        raise ValueError(f"There is no policy {policy!r}. There are: {', '.join(_POLICIES)}.")
    if len(clusters) > 1 and len(secret) < _SECRET_LENGTH:
        raise ValueError(
            f"Set {SECRET} to the same {_SECRET_LENGTH} or more random characters on every server. "
            "The clusters know each other by it."
        )
    members = {n: Member(c.initial_failover_version, c.rpc_address) for n, c in clusters.items()}
    return Group(
        here, told.primary_cluster_name, members, increment, _POLICIES[policy], secret.encode()
    )


def _check(name: str, cluster: _Cluster, increment: int) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f"The cluster {name!r} may have only letters, digits, _, - and dots.")
    if cluster.initial_failover_version >= increment:
        raise ValueError(f"The initialFailoverVersion of {name} must be below {increment}.")
    if not cluster.rpc_address:
        raise ValueError(f"The cluster {name} needs an rpcAddress.")
    split_addresses(cluster.rpc_address)
