import pytest

from support import decisions as d
from tenuto.store.protocol import PutRun
from tenuto.wire import pb
from tenuto.wire.errors import BadRequest, DomainExists, NotFound

DAY = 86400


async def register(server, name="shop", days=1, **fields):
    retention = d.seconds(days * DAY)
    await server.call(
        "RegisterDomain", name=name, workflow_execution_retention_period=retention, **fields
    )


async def update(server, **fields):
    mask = {"paths": list(fields)}
    return (await server.call("UpdateDomain", name="shop", update_mask=mask, **fields)).domain


async def test_the_default_domain_keeps_runs_for_thirty_days(server):
    domain = (await server.call("DescribeDomain", name="default")).domain
    assert domain.workflow_execution_retention_period.seconds == 30 * DAY
    assert (domain.active_cluster_name, domain.status) == ("cluster0", pb.DOMAIN_STATUS_REGISTERED)
    assert (await server.call("DescribeDomain", id=domain.id)).domain == domain


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "a b"}, "letters, digits and dashes"),
        ({"days": 0}, "at least one day"),
        ({"active_cluster_name": "mars"}, "mars"),
        ({"history_archival_status": pb.ARCHIVAL_STATUS_ENABLED}, "has no archive"),
    ],
)
async def test_bad_registration(server, fields, cause):
    with pytest.raises(BadRequest, match=cause):
        await register(server, **fields)


async def test_an_update_changes_only_what_its_mask_names(server):
    await register(server, description="old", owner_email="team", data={"a": "1"})
    with pytest.raises(DomainExists):
        await register(server)
    await update(server, description="", data={"b": "2"})
    await update(server, bad_binaries={"binaries": {"x": {}, "y": {}}})
    await update(
        server, delete_bad_binary="x", workflow_execution_retention_period=d.seconds(2 * DAY)
    )
    with pytest.raises(BadRequest, match="at most 10"):
        await update(server, bad_binaries={"binaries": {str(n): {} for n in range(10)}})
    with pytest.raises(BadRequest, match="not a setting"):
        await update(server, security_token="x")
    await server.restart()
    domain = (await server.call("DescribeDomain", name="shop")).domain
    assert (domain.description, domain.owner_email) == ("", "team")
    assert (dict(domain.data), list(domain.bad_binaries.binaries)) == ({"a": "1", "b": "2"}, ["y"])
    assert domain.workflow_execution_retention_period.seconds == 2 * DAY


async def test_domains_keep_ids_apart_and_events_carry_their_version(server):
    await register(server, is_global_domain=True)
    assert await server.start() != await server.start(domain="shop")
    task = await server.decision(domain="shop")
    assert {event.version for event in task.history.events} == {0}
    with pytest.raises(NotFound, match="domain register"):
        await server.start(domain="nowhere")


async def test_the_deprecation_workflow_of_cadences_cli_is_refused(server):
    kind = {"name": "domain-deprecation-workflow"}
    with pytest.raises(BadRequest, match="tenuto domain deprecate"):
        await server.start(domain="cadence-system", workflow_type=kind)
    assert await server.start(workflow_type=kind)


async def test_deprecation_stops_starts_and_deletion_frees_the_name(server):
    await register(server)
    await server.start(domain="shop")
    with pytest.raises(BadRequest, match="Deprecate"):
        await server.call("DeleteDomain", name="shop")
    await server.call("DeprecateDomain", name="shop")
    with pytest.raises(BadRequest, match="deprecated"):
        await server.start("new", domain="shop")
    await server.signal(domain="shop")
    await server.call("DeleteDomain", name="shop")
    await register(server)
    assert await server.decision(domain="shop") is None
    await server.clock.jump(3600)
    await server.clock.jump(DAY)
    assert await server.rows(PutRun) == []


async def test_listing_pages_through_every_domain(server):
    for name in "abcd":
        await register(server, name)
    names, token = [], b""
    while token or not names:
        page = await server.call("ListDomains", page_size=2, next_page_token=token)
        names += [domain.name for domain in page.domains]
        token = page.next_page_token
    assert sorted(names) == ["a", "b", "c", "d", "default"]
