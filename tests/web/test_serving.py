"""Where the UI listens, and how it starts and stops."""

import asyncio
import json
import signal
import socket

import httpx
import pytest

import tenuto
from support.processes import free_port
from tenuto.env import Env
from tenuto.node.node import Listen, Ui, run_node


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


async def serve(processes, *flags):
    server = await processes.spawn("server", "--port", "0", *flags, until="Serving")
    return server, json.loads(server.log.read_text())["ui"]


async def test_the_server_says_where_it_is_and_stops_with_requests_open(processes):
    server, url = await serve(processes, "--ui-host", "ops.example:8088")
    async with httpx.AsyncClient(base_url=url, trust_env=False) as visitor:
        assert "default" in (await visitor.get("/", headers={"host": "ops.example"})).text
        _, unfinished = await asyncio.open_connection("127.0.0.1", visitor.base_url.port)
        unfinished.write(
            b"POST /domains/default/runs/w/r/signal HTTP/1.1\r\nhost: localhost\r\n"
            b"content-type: application/x-www-form-urlencoded\r\ncontent-length: 9\r\n\r\n"
        )
        await visitor.get("/")
        assert await processes.end(server, signal.SIGTERM) == 0
        unfinished.close()
    logged = [json.loads(line)["message"] for line in server.log.read_text().splitlines()]
    assert logged == ["Serving", "Stopping"]


async def test_it_can_be_turned_off(processes, taken):
    assert (await serve(processes, "--no-ui", "--ui-port", str(taken)))[1] is None


def test_a_port_that_was_asked_for_must_be_free(processes, taken):
    refused = processes.run("server", "--port", "0", "--ui-port", str(taken))
    assert refused.returncode == 1 and f"127.0.0.1:{taken} for the web UI" in refused.stderr


async def test_the_default_port_gives_way(taken, caplog):
    ui = Ui(Listen("127.0.0.1", taken), may_move=True)
    async with run_node("sqlite:///:memory:", Env(), ui=ui) as node:
        assert f"Port {taken} is taken, so the web UI is at {node.ui_url}" in caplog.text
        async with httpx.AsyncClient(trust_env=False) as visitor:
            assert (await visitor.get(node.ui_url)).status_code == 200


def test_a_blocking_client_serves_it_while_it_is_open():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with tenuto.connect_sync("sqlite:///:memory:", ui_port=port):
        assert httpx.get(url, trust_env=False).status_code == 200
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)


@pytest.mark.parametrize(
    ("target", "port", "words"),
    [("127.0.0.1:1", 0, "needs a store's URL"), ("sqlite:///:memory:", True, "a port number")],
)
async def test_bad_options(target, port, words):
    with pytest.raises(ValueError, match=words):
        async with tenuto.connect(target, ui_port=port):
            pass
