"""The health check."""

from tenuto.wire.declaring import Record, at, realize


class HealthRequest(Record): ...


class HealthResponse(Record):
    ok: bool = at(1)
    message: str = at(2)


realize(globals(), service="MetaAPI")
