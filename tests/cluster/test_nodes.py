"""What is particular to a cluster. `pytest --nodes` runs the other tests on one, too."""

import asyncio
import collections
import itertools

import pytest

from support import decisions as d
from support.clock import settle
from support.cluster import Shared
from support.server import Nodes
from tenuto.cluster import calls
from tenuto.cluster.roster import LEASE_BEATS, Member, Roster
from tenuto.core.letters import Letter
from tenuto.core.state import Errand, Message, Parent
from tenuto.env import SECOND, Env
from tenuto.node.node import Listen, run_node
from tenuto.store.protocol import SHARDS, shard_of
from tenuto.store.sqlite import SqliteStore
from tenuto.wire import link, methods, pb
from tenuto.wire.address import BadAddress
from tenuto.wire.errors import ApiError, Moved, Unavailable, Unimplemented
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.messages import Poll

IDS = [f"w{n}" for n in range(12)]


@pytest.fixture
async def nodes():
    async with Nodes(beats=True) as running:
        yield running


async def owners(nodes):
    ports = {node.engine.peers.id: port for port, node in nodes.cluster.nodes.items()}
    return [ports.get(claim.owner) for claim in (await nodes.store.claims()).values()]


async def test_a_node_that_joins_or_leaves_moves_only_its_own_share(nodes):
    before = await owners(nodes)
    assert min(collections.Counter(before).values()) > 60 and set(before) == {1, 2, 3}
    await nodes.cluster.start(4)
    await settle()
    assert {new for old, new in zip(before, await owners(nodes), strict=True) if old != new} == {4}
    await nodes.cluster.stop(4)
    assert await owners(nodes) == before


async def test_calls_and_long_polls_follow_their_runs_when_nodes_stop(nodes):
    nodes.through = 1
    await asyncio.gather(*map(nodes.start, IDS))
    closes = [
        nodes.begin(
            "GetWorkflowExecutionHistory",
            workflow_execution={"workflow_id": id},
            wait_for_new_event=True,
            history_event_filter_type=pb.EVENT_FILTER_TYPE_CLOSE_EVENT,
        )
        for id in IDS
    ]
    await settle()
    began = nodes.clock.time
    for port in (2, 3):
        await asyncio.gather(nodes.cluster.stop(port), *map(nodes.signal, IDS))
    for _ in IDS:
        await nodes.decide(d.complete())
    assert [close.result().history.events[0].event_id for close in closes] == [7] * len(IDS)
    assert nodes.clock.time - began < SECOND


async def test_a_stopping_node_answers_the_long_polls_that_it_forwarded(nodes):
    await asyncio.gather(*map(nodes.start, IDS))
    channel = LinkChannel("a:1", nodes.env, nodes.cluster.dial)
    wait = {"domain": "default", "wait_for_new_event": True, "history_event_filter_type": 2}
    requests = (
        pb.GetWorkflowExecutionHistoryRequest(workflow_execution={"workflow_id": id}, **wait)
        for id in IDS
    )
    polls = asyncio.gather(*(channel.call(methods.HISTORY, request) for request in requests))
    await settle()
    await nodes.cluster.stop(1)
    assert all(page.next_page_token for page in await polls)
    await channel.close()


async def test_polls_on_one_node_get_every_nodes_tasks_at_once_and_stay_sticky(nodes):
    nodes.through, sticky = 2, {"worker_task_list": {"name": "own", "kind": 2}}
    await asyncio.gather(*map(nodes.start, IDS))
    for _ in IDS:
        await nodes.decide(sticky_attributes=sticky | {"schedule_to_start_timeout": d.seconds(5)})
    for id in IDS:
        polling = nodes.begin("PollForDecisionTask", task_list=sticky["worker_task_list"])
        await settle()
        await nodes.signal(id)
        await settle()
        task = polling.result()
        assert (task.workflow_execution.workflow_id, task.history.events[0].event_id) == (id, 4)


async def test_a_lists_rate_and_pollers_span_the_nodes(nodes):
    for id in IDS:
        await nodes.start(id)
        await nodes.decide(*(d.activity(str(n), work=600) for n in range(10)))
    taken = collections.Counter()

    async def work(port):
        request = pb.PollForActivityTaskRequest(
            domain="default",
            task_list={"name": "tasks"},
            identity=str(port),
            task_list_metadata={"max_tasks_per_second": {"value": 5}},
        )
        poll = methods.cadence(type(request), pb.PollForActivityTaskResponse)
        while True:
            task = await nodes.cluster.nodes[port].channel.call(poll, request)
            taken[task.workflow_execution.workflow_id] += 1

    workers = [asyncio.create_task(work(port)) for port in (1, 2, 3)]
    await nodes.clock.advance(9)
    assert taken.total() == 5 + 9 * 5 and len(taken) >= 3
    found = await nodes.call("DescribeTaskList", task_list={"name": "tasks"}, task_list_type=2)
    assert sorted(poller.identity for poller in found.pollers) == ["1", "2", "3"]
    for worker in workers:
        worker.cancel()


async def test_a_worker_whose_lease_lapses_on_one_node_loses_its_polls_on_another(nodes):
    await nodes.start(next(id for id in IDS if not holds(nodes, 1, id)))
    request, channel = Poll("default", "tasks", "me", "me", 1), nodes.cluster.nodes[1].channel
    assert await channel.call(methods.POLL_DECISIONS, request)
    polling = asyncio.ensure_future(channel.call(methods.POLL_ACTIVITIES, request))
    await nodes.clock.advance(11)
    assert polling.result() == []


def holds(nodes, port, id):
    engine = nodes.cluster.nodes[port].engine
    return engine.commits.holds(shard_of(engine.domains.named("default").id, id, SHARDS))


async def test_a_letter_that_was_given_up_on_cannot_follow_a_later_one(nodes):
    await nodes.start()
    engine = next(n.engine for port, n in nodes.cluster.nodes.items() if holds(nodes, port, "w"))
    domain = engine.domains.named("default")
    epoch = engine.commits.epochs[shard_of(domain.id, "w", SHARDS)]
    sender = Parent(domain.id, "default", "sender", "run", 1)
    letter = Letter(Message(Errand.QUIT, 1, "", "w"), sender, True, 0, "", 0, "", "", "")
    await engine.courier.receive(domain, calls.Delivery(domain.id, letter, epoch, (7, 1)))
    for late in [(epoch, (7, 0)), (epoch, (6, 5)), (epoch - 1, (7, 1))]:
        with pytest.raises(Moved):
            await engine.courier.receive(domain, calls.Delivery(domain.id, letter, *late))


async def test_a_node_that_cannot_be_reached_says_so_and_takes_no_shard(nodes):
    before = await owners(nodes)
    nodes.cluster.refused.add(4)
    with pytest.raises(BadAddress, match=r"127.0.0.1:4.*cannot reach this one.*--advertise"):
        await nodes.cluster.start(4)
    assert await owners(nodes) == before


def roster_of(cut_off):
    roster = Roster()
    roster.read(
        {n: Member(n, "", b"", ord(n), 1, True, list(cut_off.get(n, ""))) for n in "abc"}, 0, 0
    )
    return roster


@pytest.mark.parametrize(
    ("cut_off", "serving"),
    [({}, "abc"), ({"b": "a", "c": "a"}, "bc"), ({"a": "b"}, "ac"), ({"a": "bc", "b": "c"}, "a")],
)
def test_nodes_that_cannot_all_talk_leave_out_as_few_as_they_can(cut_off, serving):
    assert "".join(roster_of(cut_off).serving) == serving


def test_a_lease_ends_only_by_the_readers_own_beats():
    roster = roster_of({})
    members = dict(roster.alive)
    members["a"].beat += 1
    assert roster.read(members, LEASE_BEATS - 1, LEASE_BEATS - 1) == []
    assert roster.read(members, LEASE_BEATS, LEASE_BEATS) == ["b", "c"]


def test_a_slow_read_of_the_notes_ends_no_lease():
    members, roster = roster_of({}).alive, Roster()
    assert roster.read(members, 0, LEASE_BEATS) == []
    assert roster.read(members, LEASE_BEATS, LEASE_BEATS) == []


@pytest.fixture
async def listening():
    store = SqliteStore(":memory:", Env())
    async with run_node(Shared(store), Env(), Listen("127.0.0.1", 0)) as node:
        yield node
    await store.close()


async def ping(address, secret=None, version=calls.VERSION):
    def metadata(id):
        return {link.PEER_HEADER: calls.credential(secret, id, version)} if secret else {}

    channel = LinkChannel(address, Env(), metadata=metadata)
    envelope = calls.Envelope(calls.PING.path, calls.PING.request.encode("x"), "", True, True)
    try:
        return calls.PING.response.parse(await channel.call(calls.ENVELOPE, envelope))
    finally:
        await channel.close()


async def test_only_the_secret_and_an_adjacent_version_make_a_peer(listening):
    address, secret = listening.address, listening.engine.peers.secret
    for version in (calls.VERSION - 1, calls.VERSION, calls.VERSION + 1):
        assert await ping(address, secret, version) is False
    for arguments, cause in [
        ((secret, calls.VERSION + 2), "one release at a time"),
        ((b"guess",), "secret is wrong"),
        ((), "has no call"),
    ]:
        with pytest.raises(Unimplemented, match=cause):
            await ping(address, *arguments)


async def test_an_embedded_engine_on_a_shared_store_serves_only_its_peers():
    store = SqliteStore(":memory:", Env())
    async with run_node(Shared(store), Env()) as one, run_node(Shared(store), Env()) as two:
        while not two.engine.commits.epochs:  # On a slow machine, `one` hands them over late.
            await asyncio.sleep(0.05)
        domain = one.engine.domains.named("default").id
        ids = (f"w{n}" for n in itertools.count())
        id = next(id for id in ids if two.engine.commits.holds(shard_of(domain, id, SHARDS)))
        start = pb.StartWorkflowExecutionRequest(**Nodes.spec(Nodes, id))
        await one.channel.call(methods.START, start)
        assert one.address is None and list(two.engine.commits.cache.entries) == [(domain, id)]
        channel = LinkChannel(two.engine.steward.roster.alive[two.engine.peers.id].address, Env())
        with pytest.raises(ApiError, match="only the other nodes"):
            await channel.call(methods.HEALTH, pb.HealthRequest())
        await channel.close()
    await store.close()


async def test_a_client_moves_on_from_a_node_that_is_gone_or_unwell(nodes):
    channel, reached = LinkChannel("a:1, a:2,a:9", nodes.env, nodes.cluster.dial), []
    for _ in range(2):
        await channel.call(methods.HEALTH, pb.HealthRequest())
        reached.append(port := int(channel._link.address[-1]))
        nodes.cluster.nodes[port].engine.commits._doubted.add(-1)
        await nodes.clock.advance(4.5)
        nodes.cluster.nodes[port].engine.commits._doubted.clear()
    assert sorted(reached) == [1, 2]
    nodes.cluster.refused |= {1, 2}
    with pytest.raises(Unavailable, match="Cannot reach"):
        await channel.call(methods.HEALTH, pb.HealthRequest())
    await channel.close()
