"""What the server says about itself."""

from typing import Any

from tenuto.api.call import Call
from tenuto.store.index import indexed
from tenuto.wire import admin, pb

_VERSIONS = {"go_sdk": "1.7.0", "java_sdk": "1.5.0"}  # The newest feature versions that we know.


async def health(call: Call, _: pb.HealthRequest) -> pb.HealthResponse:
    if not call.engine.commits.owns_all:
        return pb.HealthResponse(ok=False, message="WarmingUp")
    return pb.HealthResponse(ok=True, message="OK")


async def info(_call: Call, _: pb.GetClusterInfoRequest) -> pb.GetClusterInfoResponse:
    return pb.GetClusterInfoResponse(supported_client_versions=_VERSIONS)


async def describe(call: Call, _: Any) -> Any:
    """cadence-web offers its search only if it finds this feature."""
    backend = {"backend": call.engine.store.backend}
    index = await indexed.describe(call.engine.store, call.engine.env)
    has_queries = bool(index) or call.engine.store.backend != "cassandra"
    search = {"features": [{"key": "advancedVisibilityEnabled", "enabled": has_queries}]}
    if index:
        search["settings"] = [{"key": "Search index", "value": index}]
    return admin.DescribeClusterResponse(
        supported_client_versions=_VERSIONS,
        persistence_info={"historyStore": backend, "visibilityStore": backend | search},
    )
