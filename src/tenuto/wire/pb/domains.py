"""A domain as it is described, and its failovers."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Choice,
    Map,
    Part,
    PartMap,
    Parts,
    Record,
    Values,
    at,
    int32,
    int64,
    realize,
)
from tenuto.wire.pb.common import AsyncWorkflowConfiguration, IsolationGroupConfiguration


class DomainStatus(Choice): ...


DOMAIN_STATUS_INVALID = DomainStatus(0)
DOMAIN_STATUS_REGISTERED = DomainStatus(1)
DOMAIN_STATUS_DEPRECATED = DomainStatus(2)
DOMAIN_STATUS_DELETED = DomainStatus(3)


class ArchivalStatus(Choice): ...


ARCHIVAL_STATUS_INVALID = ArchivalStatus(0)
ARCHIVAL_STATUS_DISABLED = ArchivalStatus(1)
ARCHIVAL_STATUS_ENABLED = ArchivalStatus(2)


class Domain(Record):
    id: str = at(1)
    name: str = at(2)
    status: DomainStatus = at(3)
    description: str = at(4)
    owner_email: str = at(5)
    data: Map[str, str] = at(6)
    workflow_execution_retention_period: Part[Duration] = at(7)
    bad_binaries: Part[BadBinaries] = at(8)
    history_archival_status: ArchivalStatus = at(9)
    history_archival_uri: str = at(10)
    visibility_archival_status: ArchivalStatus = at(11)
    visibility_archival_uri: str = at(12)
    active_cluster_name: str = at(13)
    clusters: Parts[ClusterReplicationConfiguration] = at(14)
    failover_version: int64 = at(15)
    is_global_domain: bool = at(16)
    failover_info: Part[FailoverInfo] = at(17)
    isolation_groups: Part[IsolationGroupConfiguration] = at(18)
    async_workflow_config: Part[AsyncWorkflowConfiguration] = at(19)
    active_clusters: Part[ActiveClusters] = at(20)


class ClusterReplicationConfiguration(Record):
    cluster_name: str = at(1)


class BadBinaries(Record):
    binaries: PartMap[str, BadBinaryInfo] = at(1)


class BadBinaryInfo(Record):
    reason: str = at(1)
    operator: str = at(2)
    created_time: Part[Timestamp] = at(3)


class FailoverInfo(Record):
    failover_version: int64 = at(1)
    failover_start_timestamp: Part[Timestamp] = at(2)
    failover_expire_timestamp: Part[Timestamp] = at(3)
    completed_shard_count: int32 = at(4)
    pending_shards: Values[int32] = at(5)


class ActiveClusters(Record):
    region_to_cluster: PartMap[str, ActiveClusterInfo] = at(1)
    active_clusters_by_cluster_attribute: PartMap[str, ClusterAttributeScope] = at(2)


class ClusterAttributeScope(Record):
    cluster_attributes: PartMap[str, ActiveClusterInfo] = at(1)


class ActiveClusterInfo(Record):
    active_cluster_name: str = at(1)
    failover_version: int64 = at(2)


realize(globals())
