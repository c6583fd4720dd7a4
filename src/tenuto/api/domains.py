"""Registering, describing and changing domains."""

from tenuto.api import archives
from tenuto.api.call import Call
from tenuto.core import domains
from tenuto.wire import pb
from tenuto.wire.errors import NotFound
from tenuto.wire.values import page_size

_PAGE = 1000


async def register(call: Call, request: pb.RegisterDomainRequest) -> pb.RegisterDomainResponse:
    engine, record = call.engine, domains.register(request, call.engine.env.new_id())
    await engine.domains.register(archives.settle(engine.archives.shelves, pb.Domain(), record))
    return pb.RegisterDomainResponse()


async def describe(call: Call, request: pb.DescribeDomainRequest) -> pb.DescribeDomainResponse:
    known = call.engine.domains
    await known.refresh()
    record = (known.with_id(request.id) if request.id else known.named(request.name)).record
    if record.status == pb.DOMAIN_STATUS_DELETED:
        raise NotFound(f"The domain with the id {request.id} was deleted.")
    return pb.DescribeDomainResponse(domain=record)


async def list_all(call: Call, request: pb.ListDomainsRequest) -> pb.ListDomainsResponse:
    size = page_size(request.page_size, _PAGE)
    await call.engine.domains.refresh()
    rest = [d for d in call.engine.domains.listed() if d.id.encode() > request.next_page_token]
    return pb.ListDomainsResponse(
        domains=[domain.record for domain in rest[:size]],
        next_page_token=rest[size - 1].id.encode() if len(rest) > size else b"",
    )


async def update(call: Call, request: pb.UpdateDomainRequest) -> pb.UpdateDomainResponse:
    engine = call.engine

    def change(old: pb.Domain) -> pb.Domain:
        record = domains.update(old, request, engine.env.clock.now())
        return archives.settle(engine.archives.shelves, old, record)

    return pb.UpdateDomainResponse(domain=await engine.domains.change(request.name, change))


async def deprecate(call: Call, request: pb.DeprecateDomainRequest) -> pb.DeprecateDomainResponse:
    await call.engine.domains.change(request.name, domains.deprecate)
    return pb.DeprecateDomainResponse()


async def delete(call: Call, request: pb.DeleteDomainRequest) -> pb.DeleteDomainResponse:
    await call.engine.domains.change(request.name, domains.delete)
    return pb.DeleteDomainResponse()


async def failover(call: Call, request: pb.FailoverDomainRequest) -> pb.FailoverDomainResponse:
    record = await call.engine.domains.change(
        request.domain_name, lambda old: domains.fail_over(old, request)
    )
    return pb.FailoverDomainResponse(domain=record)


async def failover_history(
    call: Call, request: pb.ListFailoverHistoryRequest
) -> pb.ListFailoverHistoryResponse:
    """With one cluster, a domain has never moved."""
    call.engine.domains.with_id(request.filters.domain_id)
    return pb.ListFailoverHistoryResponse()
