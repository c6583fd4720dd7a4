"""A domain that is active in several clusters, each workflow in one."""

import pytest

from support import decisions as d
from support.regions import active, within
from tenuto.wire.errors import BadRequest


@pytest.fixture
async def regions(clusters):
    await clusters.register(active_clusters=active(east="b", west="c"))
    return clusters


def start(region, id, where=None):
    return region.start(id, active_cluster_selection_policy=where and within(where))


async def decided_by(region):
    task = await region.decision()
    return task and task.workflow_execution.workflow_id


async def test_each_run_is_active_where_its_attribute_is(regions):
    a = regions.a
    for id, where in [("plain", None), ("east", "east"), ("west", "west")]:
        await start(a, id, where)
        await a.signal(id)
    assert [await decided_by(region) for region in regions.all] == ["plain", "east", "west"]
    assert [await decided_by(region) for region in regions.all] == [None] * 3
    with pytest.raises(BadRequest, match="no cluster attribute"):
        await start(a, "lost", "north")


async def test_one_attribute_fails_over_alone_and_its_chain_keeps_it(regions):
    a, b, c = regions.all
    await start(a, "east", "east")
    await start(a, "west", "west")
    await b.decide(d.continue_as_new())
    record = await a.fail_over(east="a")
    named = record.active_clusters.active_clusters_by_cluster_attribute["region"].cluster_attributes
    assert {name: at.failover_version for name, at in named.items()} == {"east": 10, "west": 2}
    assert record.failover_version == 0
    assert [await decided_by(region) for region in (a, b, c)] == ["east", None, "west"]
    with pytest.raises(BadRequest, match="domain update --active_clusters"):
        await a.fail_over(north="a")
    with pytest.raises(BadRequest, match="forced"):
        await a.fail_over("b", 30)


async def test_failovers_of_two_attributes_in_two_clusters_both_hold(regions):
    a, b, c = regions.all
    await regions.cut(a)
    await a.fail_over(east="a")
    await b.fail_over(west="b")
    await regions.heal()
    assert await a.record() == await b.record() == await c.record()
    sites = c.engine.domains.named("shop").sites
    assert (sites["region.east"].cluster, sites["region.west"].cluster) == ("a", "b")


async def test_children_and_signals_cross_clusters(regions):
    _, b, c = regions.all
    await start(b, "w", "east")
    far = d.child("far", active_cluster_selection_policy=within("west"))
    await b.decide(d.child("near"), far)
    await b.decide(d.signal("far"))
    await b.decide(d.complete(), tasks="kids")
    await c.decide(d.complete(), tasks="kids")
    assert "WorkflowSignaled" in await c.story("far")
    assert (await b.story()).count("ChildWorkflowCompleted") == 2


async def test_a_run_is_found_before_it_has_replicated(regions, lose_shipments):
    with lose_shipments("w"):
        await start(regions.a, "w", "west")
        await regions.a.signal()
    assert "WorkflowSignaled" in await regions.c.story()


async def test_of_one_id_started_under_two_attributes_the_later_wins(regions):
    a, b, c = regions.all
    await regions.cut(b)
    loser = await start(c, "w", "west")
    await c.signal()
    await regions.clock.advance(1)
    await start(b, "w", "east")
    await regions.heal()
    assert (await a.story("w", loser)).endswith("WorkflowTerminated")
    assert "WorkflowSignaled" in await a.story() and await decided_by(b) == "w"


async def test_an_id_is_used_again_under_another_attribute(regions):
    a, b, c = regions.all
    await start(a, "w", "west")
    await c.decide(d.fail())
    await start(a, "w", "east")
    assert await decided_by(b) == "w"


async def test_an_update_makes_a_domain_active_active(clusters):
    a, b, _ = clusters.all
    await clusters.register()
    await start(a, "before", "east")
    mask = {"paths": ["active_clusters"]}
    await a.call("UpdateDomain", name="shop", update_mask=mask, active_clusters=active(east="b"))
    await start(a, "after", "east")
    assert (await decided_by(a), await decided_by(b)) == ("before", "after")
