"""A real Unleash, on PostgreSQL, changes a limit of a running server."""

import asyncio
import contextlib
import re

import httpx
import pytest

from support import stores
from support.processes import free_port
from support.tools import TOOLS, http_status, serving

pytestmark = [pytest.mark.clients, pytest.mark.timeout(600)]

FLAG = "limit.blobSize.error"
BACKEND, ADMIN = "default:development.for-the-server", "*:*.for-the-test"


@contextlib.contextmanager
def unleash(folder, port):
    with stores.running("postgresql") as database:
        env = {
            "DATABASE_URL": database.fresh(),
            "DATABASE_SSL": "false",
            "HTTP_HOST": "127.0.0.1",
            "HTTP_PORT": str(port),
            "CHECK_VERSION": "false",
            "SEND_TELEMETRY": "false",
            "INIT_ADMIN_API_TOKENS": ADMIN,
            "INIT_BACKEND_API_TOKENS": BACKEND,
        }
        words = ["node", TOOLS / "unleash/node_modules/unleash-server/dist/server.js"]
        with serving(words, folder, env, lambda: http_status(port, "GET", "/health") == 200):
            url = f"http://127.0.0.1:{port}/api/admin/projects/default/features"
            with httpx.Client(headers={"authorization": ADMIN}, timeout=60) as http:
                yield lambda method, path, body=None: http.request(
                    method, url + path, json=body
                ).raise_for_status()


def strategy(value):
    """For the domain `default` alone."""
    payload = {"type": "string", "value": value}
    variant = {"name": "v", "weight": 1000, "weightType": "variable", "stickiness": "default"}
    return {
        "name": "flexibleRollout",
        "parameters": {"rollout": "100", "stickiness": "default", "groupId": FLAG},
        "constraints": [{"contextName": "domainName", "operator": "IN", "values": ["default"]}],
        "variants": [variant | {"payload": payload}],
    }


async def test_a_flag_changes_a_limit_of_a_running_server(processes):
    port, folder = free_port(), processes.folder
    (folder / "limits.yaml").write_text(f"{FLAG}: [{{value: 4096}}]")
    processes.env |= {
        "XDG_CACHE_HOME": str(folder),
        "TENUTO_DYNAMIC_CONFIG_FILE": "limits.yaml",
        "TENUTO_DYNAMIC_CONFIG_POLL_INTERVAL": "1s",
        "TENUTO_DYNAMIC_CONFIG_UNLEASH_URL": f"http://127.0.0.1:{port}/api",
        "TENUTO_DYNAMIC_CONFIG_UNLEASH_API_TOKEN": BACKEND,
    }

    def limit(domain="default"):
        words = ("--domain", domain, "workflow", "start", "-wt", "T", "-i", f'"{"x" * 5000}"')
        return int(re.search(r"limit of (\d+)", processes.run(*words).stderr)[1])

    async def until(is_so):
        while not is_so():
            await asyncio.sleep(0.2)

    server = await processes.server()  # Before Unleash is there.
    assert limit() == 4096 and processes.run("--domain", "b", "domain", "register").returncode == 0
    with unleash(folder, port) as ask:
        place = f"/{FLAG}/environments/development"
        ask("POST", "", {"name": FLAG})
        made = ask("POST", f"{place}/strategies", strategy("2000")).json()["id"]
        ask("POST", f"{place}/on")
        await until(lambda: limit() == 2000)
        assert limit("b") == 4096

        ask("PUT", f"{place}/strategies/{made}", strategy("plenty"))
        await until(lambda: limit() and "'plenty' is wrong" in server.log.read_text())
        assert limit() == 2000

        ask("PUT", f"{place}/strategies/{made}", strategy("3000"))
        await until(lambda: limit() == 3000)
    await processes.end(server)
    again = await processes.server()
    assert limit() == 3000
    assert "for-the-server" not in server.log.read_text() + again.log.read_text()
