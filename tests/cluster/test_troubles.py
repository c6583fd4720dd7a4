"""One node that is silent, full or wrongly set up must not trouble the calls on the others."""

import asyncio
import itertools
from unittest import mock

import click
import pytest

from support import decisions as d
from support.cluster import Shared
from support.server import Nodes
from tenuto.api.service import Api
from tenuto.cli import running
from tenuto.engine import courier
from tenuto.env import MINUTE, Env
from tenuto.node.node import Listen, Network, run_node
from tenuto.store.protocol import SHARDS, shard_of
from tenuto.wire import limits, link_server, methods, pb
from tenuto.wire.address import BadAddress
from tenuto.wire.errors import ServiceBusy
from tenuto.wire.service import Caller
from tenuto.wire.shares import Shares


@pytest.fixture
async def nodes():
    async with Nodes(beats=True) as cluster:
        cluster.through = 1
        yield cluster


def engine(nodes, port):
    return nodes.cluster.nodes[port].engine


def ids_at(nodes, port, count):
    domain_id, holds = nodes.engine.domains.named("default").id, engine(nodes, port).commits.holds
    ids = (id for id in map(str, itertools.count()) if holds(shard_of(domain_id, id, SHARDS)))
    return list(itertools.islice(ids, count))


async def cut(nodes, port, how):
    how.add(port)
    await nodes.cluster.hang_up(port)


async def test_a_call_waits_while_another_process_has_the_port_of_its_runs_node(nodes):
    port = nodes.cluster.ports[2]
    with mock.patch.object(port, "api", Api(engine(nodes, 3))):
        await nodes.cluster.hang_up(2)
        starting = asyncio.ensure_future(nodes.start(*ids_at(nodes, 2, 1)))
        await nodes.clock.advance(1)
    await nodes.clock.advance(1)
    assert starting.result()


async def test_a_node_that_gives_out_anothers_address_does_not_depose_it(nodes):
    before = await nodes.store.claims()
    with pytest.raises(BadAddress, match="--advertise"):
        await nodes.cluster.start(4, advertise="127.0.0.1:2")
    assert await nodes.store.claims() == before


async def test_a_node_replaces_the_note_of_one_that_died_on_its_port(nodes):
    name = f"node/{engine(nodes, 3).peers.id}"
    note = (await nodes.store.notes("node/"))[name]
    await nodes.cluster.stop(3)
    await nodes.store.put_note(name, note)
    await nodes.cluster.start(3)
    assert name not in await nodes.store.notes("node/")


async def test_a_silent_node_holds_up_calls_to_all_only_briefly(nodes):
    await cut(nodes, 3, nodes.cluster.silent)
    retention = {"workflow_execution_retention_period": d.seconds(86400)}
    registering = nodes.begin("RegisterDomain", name="new", **retention)
    describing = nodes.begin("DescribeTaskList", task_list={"name": "tasks"}, task_list_type=1)
    await nodes.clock.advance(2.5)
    assert describing.result().task_list.name == "tasks"
    await nodes.clock.advance(4)
    assert registering.result() and engine(nodes, 3).domains.named("new")


async def test_a_poll_follows_a_lead_when_its_own_backlog_proves_stale(nodes):
    first, dead = ids_at(nodes, 1, 2)
    for id in (first, dead, *ids_at(nodes, 2, 1)):
        await nodes.start(id)
    assert (await nodes.decision()).workflow_execution.workflow_id == first
    await nodes.on("TerminateWorkflowExecution", dead)
    (task_list,) = nodes.engine.matching.lists.values()
    task_list.followed = 2
    assert await nodes.decision()


async def test_a_poll_that_another_node_refuses_does_not_spin(nodes):
    await nodes.start(*ids_at(nodes, 2, 1))
    full = mock.Mock(wraps=Shares(0))
    with mock.patch.object(engine(nodes, 2).matching, "_polls", full):
        polling = nodes.begin("PollForDecisionTask", task_list={"name": "tasks"})
        for _ in range(2000):
            await asyncio.sleep(0)
    assert full.take.call_count == 1
    await nodes.clock.advance(0.5)
    assert polling.result().task_token


async def test_calls_that_wait_for_an_owner_seldom_read_the_store(nodes):
    await cut(nodes, 2, nodes.cluster.refused)
    starts = []
    with mock.patch.object(nodes.store, "claims", wraps=nodes.store.claims) as claims:
        for id in ids_at(nodes, 2, 100):
            starts.append(asyncio.ensure_future(nodes.start(id)))
            await nodes.clock.advance(0.01)
    assert claims.call_count < 20
    nodes.cluster.refused.clear()
    await nodes.clock.advance(0.5)
    assert all(start.result() for start in starts)


async def test_letters_to_a_silent_node_leave_slots_for_the_rest(monkeypatch):
    monkeypatch.setattr(courier, "_AT_ONCE", 2)
    async with Nodes(beats=True) as nodes:
        nodes.through = 1
        await nodes.start(*ids_at(nodes, 1, 1))
        await cut(nodes, 2, nodes.cluster.silent)
        (child,) = ids_at(nodes, 3, 1)
        await nodes.decide(*map(d.signal, ids_at(nodes, 2, 4)), d.child(child))
        assert "WorkflowStarted" in await nodes.story(child)


async def test_requests_that_are_being_forwarded_are_bounded_in_bytes(nodes):
    def start(id):
        request = pb.StartWorkflowExecutionRequest(**nodes.spec(id))
        size = limits.OPEN_BYTES // 20
        return nodes.api.serve(methods.START.path, request, Caller(), MINUTE, size)

    outcomes = await asyncio.gather(*map(start, ids_at(nodes, 2, 50)), return_exceptions=True)
    assert sum(isinstance(each, ServiceBusy) for each in outcomes) == 40


async def test_large_forwarded_replies_are_refused_before_they_break_the_link(nodes, monkeypatch):
    (id,) = ids_at(nodes, 2, 1)
    await nodes.start(id, input=d.data(bytes(10_000)))
    monkeypatch.setattr(link_server, "_CROWDED", 20_000)
    monkeypatch.setattr(link_server, "_UNSENT_BYTES", 100_000)
    outcomes = await asyncio.gather(*(nodes.history(id) for _ in range(30)), return_exceptions=True)
    assert {type(each) for each in outcomes} == {list, ServiceBusy}


async def test_a_signal_ends_a_join_at_once_and_leaves_nothing_behind(nodes):
    before, stop = (await nodes.store.notes("node/")).keys(), asyncio.Event()
    network = Network(nodes.cluster.dial)
    node = run_node(Shared(nodes.store), Env(nodes.clock), Listen("127.0.0.1", 0), network=network)

    async def serve():
        async with running.unless(stop, node):
            raise AssertionError("The others cannot reach it.")

    serving = asyncio.ensure_future(serve())
    while (await nodes.store.notes("node/")).keys() == before:
        await asyncio.sleep(0.01)
    stop.set()
    with pytest.raises(click.exceptions.Exit):
        await serving
    assert (await nodes.store.notes("node/")).keys() == before
