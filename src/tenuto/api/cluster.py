"""What the server says about itself."""

from tenuto.api.call import Call
from tenuto.wire import pb


async def health(call: Call, _: pb.HealthRequest) -> pb.HealthResponse:
    if not call.engine.commits.owns_all:
        return pb.HealthResponse(ok=False, message="WarmingUp")
    return pb.HealthResponse(ok=True, message="OK")


async def info(_call: Call, _: pb.GetClusterInfoRequest) -> pb.GetClusterInfoResponse:
    # The newest feature versions that the server knows, as Cadence reports them.
    versions = pb.SupportedClientVersions(go_sdk="1.7.0", java_sdk="1.5.0")
    return pb.GetClusterInfoResponse(supported_client_versions=versions)
