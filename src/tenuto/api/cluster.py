"""What the server says about itself."""

from typing import Any

from tenuto.api.call import Call
from tenuto.store.index import indexed
from tenuto.wire import admin, pb
from tenuto.wire.messages import Empty, NodeInfo

_VERSIONS = {"go_sdk": "1.7.0", "java_sdk": "1.5.0"}  # The newest feature versions that we know.


async def health(call: Call, _: pb.HealthRequest) -> pb.HealthResponse:
    steward = call.engine.steward
    if not call.engine.commits.is_sound or (steward and not steward.is_serving):
        return pb.HealthResponse(ok=False, message="WarmingUp")
    return pb.HealthResponse(ok=True, message="OK")


async def nodes(call: Call, _: Empty) -> list[NodeInfo]:
    """Empty for a server that is alone on its store."""
    steward, peers = call.engine.steward, call.engine.peers
    if steward is None or peers is None:
        return []
    await steward.look()
    roster = steward.roster
    return [
        NodeInfo(
            member.address,
            "serving"
            if node in roster.serving
            else "cut off"
            if member.is_ready
            else "joining or leaving",
            [shard for shard, claim in peers.claims.items() if claim.owner == node],
        )
        for node, member in roster.alive.items()
    ]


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
