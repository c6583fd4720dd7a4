"""The few calls of `uber.cadence.admin.v1` that we serve.

Only the fields that we read or write are declared.
"""

from google.protobuf.message import Message

from tenuto.wire.declaring import Map, Part, PartMap, Parts, Record, at, realize
from tenuto.wire.methods import Method, codec
from tenuto.wire.pb import IndexedValueType


class AddSearchAttributeRequest(Record):
    search_attribute: Map[str, IndexedValueType] = at(1)


class AddSearchAttributeResponse(Record): ...


class DescribeClusterRequest(Record): ...


class ClientVersions(Record):
    go_sdk: str = at(1)
    java_sdk: str = at(2)


class PersistenceSetting(Record):
    key: str = at(1)
    value: str = at(2)


class PersistenceFeature(Record):
    key: str = at(1)
    enabled: bool = at(2)


class PersistenceInfo(Record):
    backend: str = at(1)
    settings: Parts[PersistenceSetting] = at(2)
    features: Parts[PersistenceFeature] = at(3)


class DescribeClusterResponse(Record):
    supported_client_versions: Part[ClientVersions] = at(1)
    persistence_info: PartMap[str, PersistenceInfo] = at(3)


realize(globals())


def method[Q: Message, R: Message](request: type[Q], response: type[R]) -> Method[Q, R]:
    name = request.DESCRIPTOR.name.removesuffix("Request")
    return Method(f"/uber.cadence.admin.v1.AdminAPI/{name}", codec(request), codec(response))


ADD_SEARCH_ATTRIBUTE = method(AddSearchAttributeRequest, AddSearchAttributeResponse)
DESCRIBE_CLUSTER = method(DescribeClusterRequest, DescribeClusterResponse)
