"""Readiness, and the ports that tell of it."""

import asyncio

import pytest

from support.clock import settle
from support.faults import FaultyStore
from support.metrics import get
from support.processes import free_port
from support.security import Secured, rsa_key
from support.server import Nodes, Server
from tenuto.configuring import BadSetting, Layers
from tenuto.env import Env
from tenuto.metrics.config import Metrics, Prometheus
from tenuto.node.config import Config
from tenuto.node.node import Listen, Ui, run_node
from tenuto.store import open_store
from tenuto.store.protocol import StoreError
from tenuto.wire.address import BadAddress
from tenuto.wire.errors import Unavailable

MEMORY = "sqlite:///:memory:"
UI = Ui(Listen("127.0.0.1", 0))


async def refuse(*_):
    raise StoreError("postgresql://db.internal refuses")


async def hang(*_):
    await asyncio.Future()


@pytest.mark.parametrize("outage", [refuse, hang])
async def test_an_idle_node_notices_that_its_store_is_down(outage):
    async with Server(wrap_store=FaultyStore) as server:
        monitor = server.node.monitor
        assert await monitor.trouble() == ""
        server.store.notes = server.store.next_backlog = outage
        assert await server.clock.finish(monitor.trouble(), 3) == "The store does not answer."
        text = (await server.clock.finish(monitor.metrics(), 3)).decode()
        assert "\ntenuto_ready 0.0\n" in text and "backlog" not in text


async def test_failed_commits_count_until_one_succeeds_or_they_are_old():
    async with Server(wrap_store=FaultyStore) as server:
        for recover in (server.start, lambda: server.clock.advance(10)):
            server.store.failures = ["before"]
            with pytest.raises(Unavailable):
                await server.start("lost")
            await settle()
            assert await server.node.monitor.trouble() == "The store fails its commits."
            await recover()
            assert await server.node.monitor.trouble() == ""


async def test_a_node_is_not_ready_before_it_has_shards(monkeypatch):
    async with Nodes(beats=True) as server:
        claim = server.store.claim

        async def never_gives(owner, seen):
            return {} if owner else await claim(owner, seen)

        with monkeypatch.context() as patched:
            patched.setattr(server.cluster._store, "claim", never_gives)
            late = await server.cluster.start(4)
            assert await late.monitor.trouble() == "It has no shards yet."
        await server.clock.advance(2)
        assert await late.monitor.trouble() == ""


async def test_the_web_port_guards_metrics_but_not_health():
    async with run_node(MEMORY, Env(), ui=UI) as node:
        for path in ("/health", "/ready"):
            assert await get(node.ui_url + path, host="elsewhere.example") == (200, "OK")
        assert (await get(f"{node.ui_url}/metrics", host="elsewhere.example"))[0] == 403
        status, text = await get(f"{node.ui_url}/metrics")
        assert status == 200 and "\ntenuto_ready 1.0\n" in text


async def test_its_own_port_answers_from_the_start_to_the_end():
    address, seen = f"127.0.0.1:{free_port()}", []
    metrics = Metrics(Prometheus(address))

    async def look():
        seen.append([await get(f"http://{address}{path}") for path in ("/health", "/ready")])

    store = FaultyStore(raw := await open_store(MEMORY, Env()))

    async def claims():
        await look()
        return await raw.claims()

    store.claims = claims
    async with run_node(store, Env(), ui=UI, metrics=metrics) as node:
        await look()
        assert (await get(f"http://{address}/metrics", host="tenuto:8000"))[0] == 200
        assert (await get(f"http://{address}/domains/default"))[0] == 404
        assert (await get(f"{node.ui_url}/metrics"))[0] == 404
        with pytest.raises(BadAddress, match=f"Cannot serve metrics on {address}"):
            await run_node(MEMORY, Env(), metrics=metrics).__aenter__()
        node.engine.matching.stop = look
    await raw.close()
    readiness = [(503, "It is starting."), (200, "OK"), (503, "It is stopping.")]
    assert seen == [[(200, "OK"), each] for each in readiness]


async def test_with_tokens_only_an_admin_reads_metrics_on_the_web_port(tmp_path):
    secured = Secured(tmp_path)
    async with run_node(MEMORY, Env(), settings=secured.settings, ui=UI) as node:
        url = f"{node.ui_url}/metrics"
        for token, status in [
            (secured.token(Admin=True), 200),
            (secured.token("readers"), 403),
            (secured.token(Admin=True, life=-5), 401),
            (secured.token(Admin=True, key=rsa_key("theirs")), 401),
            ("junk", 401),
        ]:
            found, text = await get(url, authorization=f"Bearer {token}")
            assert (found, "tenuto_ready" in text) == (status, status == 200)
        assert (await get(url))[0] == 401
        assert await get(f"{node.ui_url}/ready") == (200, "OK")
    metrics = Metrics(Prometheus(address := f"127.0.0.1:{free_port()}"))
    async with run_node(MEMORY, Env(), settings=secured.settings, metrics=metrics):
        assert (await get(f"http://{address}/metrics"))[0] == 200


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("prometheus: {listenAddress: localhost}", "needs a port"),
        ("prometheus: {timerType: summary}", "histogram"),
        ("statsd: {prefix: shop}", "hostPort"),
        ("statsd: {hostPort: 'a:b'}", "not an address"),
        ("statsd: {hostPort: localhost, prefix: 'a:b'}", "prefix may have"),
        ("statsd: {hostPort: localhost, flushInterval: 5}", "not a duration"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place(text, why):
    layers = Layers(Config)
    with pytest.raises(BadSetting, match=f"^a.yaml, line 2: metrics.*{why}"):
        layers.add_file("a.yaml", f"metrics:\n  {text}".encode())
        layers.settle()
