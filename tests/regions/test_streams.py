"""Joining, restarts, dead letters, and who may replicate."""

import dataclasses

import pytest

from support import decisions as d
from support.metrics import scrape
from support.regions import NAMES, Regions
from tenuto.core import failovers
from tenuto.core.domains import register
from tenuto.core.group import ALONE, Member
from tenuto.env import Env
from tenuto.node.node import Network, run_node
from tenuto.replication import feed
from tenuto.store.copy import copy
from tenuto.store.protocol import Chunk, StoreError
from tenuto.wire import admin, methods, pb
from tenuto.wire.errors import BadRequest, DomainExists, Internal, Unavailable, Unimplemented
from tenuto.wire.messages import Empty
from tenuto.wire.replication import AskDeadLetters, SettleDeadLetter

_SHOP = pb.RegisterDomainRequest(
    name="shop", is_global_domain=True, workflow_execution_retention_period=d.seconds(86400)
)


async def _refuse(*_):
    raise ConnectionRefusedError


def set_clusters(region, names):
    clusters, mask = [{"cluster_name": name} for name in names], {"paths": ["clusters"]}
    return region.call("UpdateDomain", name="shop", update_mask=mask, clusters=clusters)


async def feeds(region):
    status = await region.ask(methods.REPLICATION, Empty())
    return {(each.source, each.target): each for each in status.feeds}


async def test_a_cluster_that_joins_gets_the_runs_from_before(clusters):
    a, b, c = clusters.all
    await clusters.register("a")
    first = await a.start()
    await a.decide(d.continue_as_new())
    await a.on("ResetWorkflowExecution", "w", first, decision_finish_event_id=4, reason="again")
    await a.decide(d.activity())
    await b.start("closed")  # Through a cluster that does not have the domain.
    await b.on("TerminateWorkflowExecution", "closed")
    assert not await b.rows(Chunk)
    await set_clusters(c, "ab")
    await b.fail_over("b", 30)
    await b.report("Completed", await b.activity())
    assert (await b.call("CountWorkflowExecutions")).count == 4 and not await c.rows(Chunk)
    await set_clusters(c, "abc")


async def test_a_passive_cluster_may_leave_but_not_come_back(regions):
    a, _, c = regions.all
    with pytest.raises(BadRequest, match="fail over before it leaves"):
        await set_clusters(a, "bc")
    await set_clusters(a, "ab")
    await a.start()
    assert not await c.rows(Chunk) and "WorkflowStarted" in await c.story()
    with pytest.raises(BadRequest, match="has left"):
        await set_clusters(a, "abc")


async def test_nothing_is_kept_for_a_lost_cluster_once_it_is_taken_out(regions):
    a, b, c = regions.all
    await regions.cut(c)
    await a.start()
    await set_clusters(a, "ab")
    await regions.clock.advance(5)
    assert await a.log() == await b.log() == []


async def test_a_copy_of_a_store_is_the_same_cluster(tmp_path):
    env, group = Env(), Regions().group("b")
    old, new = (f"sqlite:///{tmp_path}/{name}.db" for name in ("old", "new"))
    async with run_node(old, env, network=Network(_refuse), group=group) as node:
        await node.engine.domains.merge(register(_SHOP, env.new_id(), group), failovers.merge)
    await copy(old, new, env)
    async with run_node(new, env, network=Network(_refuse), group=group) as node:
        assert node.engine.domains.named("shop").sites[""].cluster == "b"


async def test_settings_change_at_the_primary_and_reach_all(regions):
    a, b, c = regions.all
    change = {"name": "shop", "update_mask": {"paths": ["description"]}}
    await b.call("UpdateDomain", description="new", **change)
    await c.ask(
        admin.ADD_SEARCH_ATTRIBUTE, admin.AddSearchAttributeRequest(search_attribute={"Size": 3})
    )
    assert (await c.record()).description == "new" and "Size" in a.engine.domains.search_kinds
    assert not (await c.record()).data
    with pytest.raises(DomainExists):
        await b.call(
            "RegisterDomain",
            name="shop",
            is_global_domain=True,
            workflow_execution_retention_period=d.seconds(86400),
        )
    with pytest.raises(BadRequest, match="cannot also change 'description'"):
        await a.call(
            "UpdateDomain",
            name="shop",
            active_cluster_name="b",
            update_mask={"paths": ["description", "active_cluster_name"]},
        )
    await regions.cut(a)
    with pytest.raises(Unavailable, match="Only the primary cluster, a,"):
        await b.call("UpdateDomain", description="newer", **change)


async def test_a_local_domain_logs_nothing_and_cannot_fail_over(regions):
    a = regions.a
    await regions.cut(a)
    await a.start(domain="default")
    assert await a.log() == []
    with pytest.raises(BadRequest, match="is local"):
        await a.call("FailoverDomain", domain_name="default", domain_active_cluster_name="b")


async def test_the_stream_resumes_after_a_restart_with_more_than_memory_holds(regions, monkeypatch):
    monkeypatch.setattr(feed, "_TRACKED", 4)
    a, b, _ = regions.all
    await regions.cut(a)
    for number in range(20):
        await a.start(str(number))
    await regions.clock.advance(5)
    behind = (await feeds(a))["a", "b"]
    assert behind.lag >= 5_000_000 and behind.waiting and "Cannot reach" in behind.trouble
    await a.restart()
    await regions.heal()
    assert (await b.call("CountWorkflowExecutions")).count == 20
    await regions.clock.advance(20)
    assert {(each.lag, each.waiting, each.trouble) for each in (await feeds(b)).values()} == {
        (0, 0, "")
    }


async def test_the_log_grows_with_workflows_and_not_with_their_steps():
    async with Regions() as regions:
        await regions.register("ab")
        await regions.cut(a := regions.a)
        await a.start()
        for _ in range(20):
            await a.signal()
        assert len(await a.log()) == 1


async def test_a_step_of_a_wide_run_sends_only_what_it_changed(regions):
    a, b, _ = regions.all
    await a.start()
    await a.decide(*(d.activity(str(n)) for n in range(500)))
    task, commit, sizes = await a.activity(), b.store.commit, []

    def measured(batches):
        sizes.extend(len(getattr(row, "data", b"")) for batch in batches for row in batch.writes)
        return commit(batches)

    b.store.commit = measured
    await a.report("Completed", task)
    assert "ActivityCompleted" in await b.story() and 0 < sum(sizes) < 20_000


@pytest.mark.sqlite
@pytest.mark.logs_errors
@pytest.mark.parametrize("merge", [True, False], ids=["merged", "purged"])
async def test_what_cannot_be_applied_is_parked_and_the_stream_goes_on(regions, merge):
    a, b, _ = regions.all
    await regions.cut(a)
    await a.start()
    a.store._rows("UPDATE history SET branch = 'hidden ' || branch")
    await a.start("next")
    await regions.heal()
    (letter,) = await b.ask(methods.DEAD_LETTERS, AskDeadLetters("a"))
    assert (letter.domain, letter.workflow_id) == ("shop", "w") and "gap" in letter.cause
    assert (await feeds(a))["a", "b"].dead == 1 and await b.story("next")
    assert (await scrape(b))("replication_dlq_size", source_cluster="a") == 1
    with pytest.raises(Internal, match=r"Event 1 of .* is missing"):
        await b.ask(methods.SETTLE_DEAD_LETTER, SettleDeadLetter("a", letter, True))
    await b.fail_over("b", 30)
    await regions.clock.advance(5)
    assert (await b.record()).HasField("failover_info")
    a.store._rows("UPDATE history SET branch = replace(branch, 'hidden ', '')")
    await b.ask(methods.SETTLE_DEAD_LETTER, SettleDeadLetter("a", letter, merge))
    assert await b.ask(methods.DEAD_LETTERS, AskDeadLetters("a")) == []
    assert (await b.call("CountWorkflowExecutions")).count == 1 + merge
    for region in regions.all[1:]:  # So that all agree in the end.
        await region.ask(methods.SETTLE_DEAD_LETTER, SettleDeadLetter("a", letter, True))


async def test_metrics_show_the_lag_and_count_a_run_only_where_it_is_active(regions):
    a, b, _ = regions.all
    await regions.cut(a)
    await a.start()
    await a.decide(d.complete())
    await regions.clock.advance(20)
    found = await scrape(a)
    assert found("replication_tasks_lag_gauge", target_cluster="b") == 1
    assert found("tenuto_replication_lag_seconds", target_cluster="b") >= 20
    await regions.heal()
    assert "WorkflowCompleted" in await b.story()
    here, there = await scrape(a), await scrape(b)
    assert here("tenuto_replication_lag_seconds") == here("tenuto_replication_trouble") == 0
    assert (here("workflow_success"), there("workflow_success")) == (1, None)


@pytest.mark.logs_errors
async def test_another_domain_of_the_same_name_is_reported(clusters):
    a, b, _ = clusters.all
    await b.call(
        "RegisterDomain", name="other", workflow_execution_retention_period=d.seconds(86400)
    )
    await clusters.register(name="other")
    await a.start(domain="other")
    assert "b has another domain named other" in (await feeds(a))["a", "b"].trouble
    (letter,) = await b.ask(methods.DEAD_LETTERS, AskDeadLetters("a"))
    assert "another domain" in letter.cause


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"secret": b"guess"}, "secrets differ"),
        ({"increment": 100}, "files disagree"),
        ({"members": {n: Member(i, "127.0.0.1:3") for i, n in enumerate(NAMES)}}, "this is c"),
    ],
)
async def test_a_cluster_with_another_secret_or_file_is_refused(change, cause):
    regions = Regions()
    usual = regions.group
    regions.group = lambda name: dataclasses.replace(usual(name), **change if name == "a" else {})
    async with regions:
        assert cause in (await feeds(regions.a))["a", "b"].trouble


async def test_clients_cannot_make_the_calls_of_clusters(regions):
    with pytest.raises(Unimplemented):
        await regions.a.ask(feed.calls.HISTORY, feed.calls.Span("branch", 1, 2))


async def test_a_store_stays_the_cluster_that_it_was(regions):
    a, b, _ = regions.all
    for store, group, cause in [
        (b.store, ALONE, "that of cluster b"),
        (b.store, regions.group("c"), "that of cluster b"),
        (a.store, dataclasses.replace(ALONE, here="a", members={"a": Member(0)}), "--clusters"),
    ]:
        with pytest.raises(StoreError, match=cause):
            async with run_node(store, a.env, group=group):
                pass
