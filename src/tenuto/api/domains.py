"""Registering, describing and changing domains."""

from collections.abc import Callable

from tenuto.api import archives
from tenuto.api.call import Call
from tenuto.core import domains, failovers
from tenuto.core.rights import Level
from tenuto.wire import pb
from tenuto.wire.errors import DomainExists, NotFound
from tenuto.wire.values import page_size

_PAGE = 1000


async def _spread(call: Call, record: pb.Domain) -> pb.Domain:
    if record.is_global_domain and call.engine.group.others:
        await call.replicator.spread()
    return _shown(call, record)


def _shown(call: Call, stored: pb.Domain) -> pb.Domain:
    record = failovers.shown(stored)
    is_pending = record.HasField("failover_info") and bool(call.engine.group.others)
    if is_pending and (shards := call.replicator.handover.pending.get(record.id)) is not None:
        record.failover_info.pending_shards.extend(shards)
        record.failover_info.completed_shard_count = call.engine.store.shards - len(shards)
    return record


async def register(call: Call, request: pb.RegisterDomainRequest) -> pb.RegisterDomainResponse:
    engine = call.engine
    record = domains.register(request, engine.env.new_id(), engine.group)
    if request.is_global_domain and engine.group.here != engine.group.primary:
        if await engine.domains.find(request.name):
            raise DomainExists(f"The domain {request.name} already exists.")
        request.active_cluster_name = record.active_cluster_name  # By default, this one.
        engine.domains.check_primary(record)
    await engine.domains.register(archives.settle(engine.archives.shelves, pb.Domain(), record))
    await _spread(call, record)
    return pb.RegisterDomainResponse()


async def describe(call: Call, request: pb.DescribeDomainRequest) -> pb.DescribeDomainResponse:
    known = call.engine.domains
    await known.refresh()
    record = (known.with_id(request.id) if request.id else known.named(request.name)).record
    if record.status == pb.DOMAIN_STATUS_DELETED:
        raise NotFound(f"The domain with the id {request.id} was deleted.")
    return pb.DescribeDomainResponse(domain=_shown(call, record))


async def list_all(call: Call, request: pb.ListDomainsRequest) -> pb.ListDomainsResponse:
    size = page_size(request.page_size, _PAGE)
    await call.engine.domains.refresh()
    rest = [d for d in call.engine.domains.listed() if d.id.encode() > request.next_page_token]
    if call.rights:
        rest = [domain for domain in rest if call.rights.may(Level.SEE, domain.groups)]
    return pb.ListDomainsResponse(
        domains=[_shown(call, domain.record) for domain in rest[:size]],
        next_page_token=rest[size - 1].id.encode() if len(rest) > size else b"",
    )


async def revise(call: Call, name: str, change: Callable[[pb.Domain], pb.Domain]) -> pb.Domain:
    return await _spread(call, await call.engine.domains.revise(name, change))


async def _fail_over(
    call: Call, name: str, request: pb.FailoverDomainRequest, *, may_add: bool
) -> pb.Domain:
    group, env = call.engine.group, call.engine.env
    record = await call.engine.domains.change(
        name, lambda old: failovers.fail_over(old, request, group, env, may_add=may_add)
    )
    return await _spread(call, record)


async def update(call: Call, request: pb.UpdateDomainRequest) -> pb.UpdateDomainResponse:
    def change(old: pb.Domain) -> pb.Domain:
        record = domains.update(old, request, call.engine.env.clock.now())
        return archives.settle(call.engine.archives.shelves, old, record)

    if failovers.is_asked(request):
        record = await _fail_over(call, request.name, failovers.of_update(request), may_add=True)
    else:
        record = await revise(call, request.name, change)
    return pb.UpdateDomainResponse(domain=record)


async def deprecate(call: Call, request: pb.DeprecateDomainRequest) -> pb.DeprecateDomainResponse:
    await revise(call, request.name, domains.deprecate)
    return pb.DeprecateDomainResponse()


async def delete(call: Call, request: pb.DeleteDomainRequest) -> pb.DeleteDomainResponse:
    await revise(call, request.name, domains.delete)
    return pb.DeleteDomainResponse()


async def failover(call: Call, request: pb.FailoverDomainRequest) -> pb.FailoverDomainResponse:
    record = await _fail_over(call, request.domain_name, request, may_add=False)
    return pb.FailoverDomainResponse(domain=record)


async def failover_history(
    call: Call, request: pb.ListFailoverHistoryRequest
) -> pb.ListFailoverHistoryResponse:
    await call.engine.domains.refresh()
    record, page = call.engine.domains.with_id(request.filters.domain_id).record, request.pagination
    after, size = page.next_page_token, page_size(page.page_size or 50, _PAGE)
    rest = [event for event in failovers.history(record) if not after or event.id.encode() < after]
    return pb.ListFailoverHistoryResponse(
        failover_events=rest[:size],
        next_page_token=rest[size - 1].id.encode() if len(rest) > size else b"",
    )
