"""The calls that manage domains."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.timestamp_pb2 import Timestamp

from tenuto.wire.declaring import (
    Map,
    Part,
    Parts,
    Record,
    at,
    int32,
    realize,
)
from tenuto.wire.pb.common import ClusterAttribute, FailoverType, PaginationOptions
from tenuto.wire.pb.domains import (
    ActiveClusterInfo,
    ActiveClusters,
    ArchivalStatus,
    BadBinaries,
    ClusterReplicationConfiguration,
    Domain,
)


class RegisterDomainRequest(Record):
    security_token: str = at(1)
    name: str = at(2)
    description: str = at(3)
    owner_email: str = at(4)
    workflow_execution_retention_period: Part[Duration] = at(5)
    clusters: Parts[ClusterReplicationConfiguration] = at(6)
    active_cluster_name: str = at(7)
    data: Map[str, str] = at(8)
    is_global_domain: bool = at(9)
    history_archival_status: ArchivalStatus = at(10)
    history_archival_uri: str = at(11)
    visibility_archival_status: ArchivalStatus = at(12)
    visibility_archival_uri: str = at(13)
    active_clusters_by_region: Map[str, str] = at(14)
    active_clusters: Part[ActiveClusters] = at(15)


class RegisterDomainResponse(Record): ...


class UpdateDomainRequest(Record):
    security_token: str = at(1)
    name: str = at(2)
    update_mask: Part[FieldMask] = at(10)
    description: str = at(11)
    owner_email: str = at(12)
    data: Map[str, str] = at(13)
    workflow_execution_retention_period: Part[Duration] = at(14)
    bad_binaries: Part[BadBinaries] = at(15)
    history_archival_status: ArchivalStatus = at(16)
    history_archival_uri: str = at(17)
    visibility_archival_status: ArchivalStatus = at(18)
    visibility_archival_uri: str = at(19)
    active_cluster_name: str = at(20)
    clusters: Parts[ClusterReplicationConfiguration] = at(21)
    delete_bad_binary: str = at(22)
    failover_timeout: Part[Duration] = at(23)
    active_clusters: Part[ActiveClusters] = at(24)


class UpdateDomainResponse(Record):
    domain: Part[Domain] = at(1)


class FailoverDomainRequest(Record):
    domain_name: str = at(1)
    domain_active_cluster_name: str = at(10)
    active_clusters: Part[ActiveClusters] = at(30)
    reason: str = at(40)
    failover_timeout: Part[Duration] = at(50)


class FailoverDomainResponse(Record):
    domain: Part[Domain] = at(1)


class DeprecateDomainRequest(Record):
    security_token: str = at(1)
    name: str = at(2)


class DeprecateDomainResponse(Record): ...


class DeleteDomainRequest(Record):
    security_token: str = at(1)
    name: str = at(2)


class DeleteDomainResponse(Record): ...


class DescribeDomainRequest(Record):
    id: str = at(1, "describe_by")
    name: str = at(2, "describe_by")


class DescribeDomainResponse(Record):
    domain: Part[Domain] = at(1)


class ListDomainsRequest(Record):
    page_size: int32 = at(1)
    next_page_token: bytes = at(2)


class ListDomainsResponse(Record):
    domains: Parts[Domain] = at(1)
    next_page_token: bytes = at(2)


class ListFailoverHistoryRequest(Record):
    filters: Part[ListFailoverHistoryRequestFilters] = at(1)
    pagination: Part[PaginationOptions] = at(2)


class ListFailoverHistoryRequestFilters(Record):
    domain_id: str = at(1)


class ListFailoverHistoryResponse(Record):
    failover_events: Parts[FailoverEvent] = at(1)
    next_page_token: bytes = at(2)


class FailoverEvent(Record):
    id: str = at(1)
    created_time: Part[Timestamp] = at(2)
    failover_type: FailoverType = at(3)
    cluster_failovers: Parts[ClusterFailover] = at(4)


class ClusterFailover(Record):
    from_cluster: Part[ActiveClusterInfo] = at(1)
    to_cluster: Part[ActiveClusterInfo] = at(2)
    cluster_attribute: Part[ClusterAttribute] = at(3)


realize(globals(), service="DomainAPI")
