"""The link over real sockets, on a virtual clock."""

import asyncio
from datetime import timedelta

import pytest

import tenuto
from support.clock import virtual_env
from tenuto.env import Env
from tenuto.node.node import Listen, run_node
from tenuto.wire import methods, pb
from tenuto.wire.address import split_address
from tenuto.wire.errors import DeadlineExceeded, Unavailable
from tenuto.wire.link_client import LinkChannel

DOMAINS = (methods.LIST_DOMAINS, pb.ListDomainsRequest())
POLL = methods.cadence(pb.PollForActivityTaskRequest, pb.PollForActivityTaskResponse)
PARKS = (POLL, pb.PollForActivityTaskRequest(domain="default", task_list={"name": "tasks"}))


@tenuto.workflow
async def greet(name: str) -> str:
    return f"Hello, {name}"


async def test_a_client_gives_up_on_a_stalled_server_and_dials_again():
    ours, lost = virtual_env(1), []
    async with run_node("sqlite:///:memory:", virtual_env(), Listen("127.0.0.1", 0)) as node:
        channel = LinkChannel(node.address, ours)
        channel.on_reconnect(lost.append)
        await channel.call(*DOMAINS)
        short = asyncio.ensure_future(channel.call(*PARKS, timeout=10_000_000))
        long = asyncio.ensure_future(channel.call(*PARKS, timeout=10**9))
        await ours.clock.advance(20)
        with pytest.raises(DeadlineExceeded):
            await short
        await ours.clock.advance(50)
        with pytest.raises(Unavailable):
            await long
        assert (await channel.call(*DOMAINS)).domains and len(lost) == 1
        await channel.close()


async def test_a_server_keeps_a_link_that_pings_and_drops_a_silent_one():
    theirs, ours, lost = virtual_env(), virtual_env(1), []
    async with run_node("sqlite:///:memory:", theirs, Listen("127.0.0.1", 0)) as node:
        channel = LinkChannel(node.address, ours)
        channel.on_reconnect(lost.append)
        await channel.call(*DOMAINS)
        for _ in range(30):
            await theirs.clock.advance(5)
            await ours.clock.advance(5)
            while channel._link.outgoing.silent_ticks > 1:  # The sockets run in real time.
                await asyncio.sleep(0.001)
        await channel.call(*DOMAINS)
        assert not lost
        reader = channel._link.reader
        await theirs.clock.advance(70)
        await reader
        await channel.close()


async def test_an_embedded_engine_can_listen_for_other_clients(tmp_path, monkeypatch):
    async with tenuto.connect(f"sqlite:///{tmp_path}/t.db", listen="127.0.0.1:0") as embedded:
        monkeypatch.setenv("TENUTO_ADDRESS", embedded.address)
        async with tenuto.Worker(embedded, "default", [greet]), tenuto.connect() as remote:
            assert await remote.execute(greet, "you") == "Hello, you"
        with pytest.raises(tenuto.NotFound, match="no domain 'shop'"):
            await tenuto.connect(domain="shop").__aenter__()
    for closed in (remote, embedded):
        with pytest.raises(tenuto.BadRequest, match="closed"):
            await closed.execute(greet, "again")
    with pytest.raises(tenuto.Unavailable, match="Start one with `tenuto server`"):
        await tenuto.connect(wait=timedelta(0), env=Env()).__aenter__()


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("db", ("db", 7833)),
        (" DB:1\n", ("db", 1)),
        (":2", ("127.0.0.1", 2)),
        ("[::1]:3", ("::1", 3)),
    ],
)
def test_addresses(address, parts):
    assert split_address(address) == parts


@pytest.mark.parametrize("address", ["", "host:port", "host:70000", "http://host:1", "shop.db/x"])
def test_bad_addresses(address):
    with pytest.raises(ValueError, match="host:port"):
        split_address(address)
