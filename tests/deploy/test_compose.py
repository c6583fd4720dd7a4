"""The set-ups in deploy/, as far as they go without a container engine."""

import asyncio
import functools
import http.server
import json
import re
import socket
import subprocess
import threading
import tomllib
from pathlib import Path

import httpx
import pytest

from support.processes import free_port
from tenuto.node.config import gather
from tenuto.store import urls

pytestmark = pytest.mark.clients

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
each_set_up = pytest.mark.parametrize(
    "name", sorted(file.name for file in ROOT.glob("deploy/docker-compose*.yml"))
)


@functools.cache
def services(name):
    command = ["docker-compose", "-f", ROOT / "deploy" / name, "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def servers(name):
    return {host: each for host, each in services(name).items() if "build" in each}


def mounted(service, path):
    """Where a file of the container is in the repository."""
    (mount,) = (each for each in service["volumes"] if Path(path).is_relative_to(each["target"]))
    return str(Path(mount["source"], Path(path).relative_to(mount["target"])))


def config_of(server):
    variables = server["environment"]
    return gather(mounted(server, variables["TENUTO_CONFIG"]), variables, {}).settle()


def test_the_image_is_not_root_and_has_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    installed = re.search(r"^ARG EXTRAS=(.*)", DOCKERFILE, re.MULTILINE)[1].split(",")
    assert set(installed) == extras.keys() - {"dev", "bench"}
    assert re.findall(r"^USER (\d+):", DOCKERFILE, re.MULTILINE) == ["10001"]


@each_set_up
def test_it_publishes_on_loopback_and_mounts_what_exists(name):
    ports = [port for each in services(name).values() for port in each.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    published = [port["published"] for port in ports]
    assert len(set(published)) == len(published) and {"7833", "7933", "8088"} <= set(published)
    for service in services(name).values():
        assert "network_mode" not in service
        for mount in (each for each in service.get("volumes", []) if each["type"] == "bind"):
            assert Path(mount["source"]).exists() and mount["read_only"]
    assert f"`{name}`" in (ROOT / "docs/production.md").read_text()


@each_set_up
def test_its_servers_wait_for_what_they_call(name):
    for server in servers(name).values():
        config = config_of(server)
        unleash, statsd = config.dynamic_config.unleash, config.metrics.statsd
        called = [config.store, config.search_index, unleash and unleash.url]
        called.append(statsd and f"udp://{statsd.host_port}")
        parsed = [urls.parse(url) for url in called if url and not url.startswith("sqlite")]
        assert {url.hosts[0][0] for url in parsed} == set(server.get("depends_on", []))
        for url in (each for each in parsed if each.user):
            told = services(name)[url.hosts[0][0]]["environment"]
            told = {key.partition("_")[2]: value for key, value in told.items()}
            database = told.get("DB") or told["DATABASE"]
            assert (told["USER"], told["PASSWORD"], database) == (
                url.user,
                url.password,
                url.database,
            )


class _NoFlags(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"version": 2, "features": []}')

    do_POST = do_GET


@pytest.fixture
def unleash_url():
    with http.server.HTTPServer(("127.0.0.1", 0), _NoFlags) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/api"
        server.shutdown()


@pytest.fixture
def statsd_address():
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{sink.getsockname()[1]}"


@each_set_up
async def test_its_servers_start(name, processes, tmp_path, unleash_url, statsd_address):
    """On the files and variables that they are given, but for addresses and paths."""
    addresses, outer = dict(zip(servers(name), processes.addresses, strict=False)), processes.env
    for host, server in servers(name).items():
        config, web, metrics = config_of(server), free_port(), f"127.0.0.1:{free_port()}"
        here = {
            "CONFIG": mounted(server, server["environment"]["TENUTO_CONFIG"]),
            "STORE": f"sqlite:///{host}.db",
            "SEARCH_INDEX": "",
            "ARCHIVE": str(tmp_path / "archive"),
            "LISTEN_PORT": addresses[host].partition(":")[2],
            "TCHANNEL_PORT": "0",
            "UI_PORT": str(web),
            "METRICS_PROMETHEUS_LISTEN_ADDRESS": metrics,
            "DYNAMIC_CONFIG_FILE": mounted(server, config.dynamic_config.file),
        }
        if config.metrics.statsd:
            here["METRICS_STATSD_HOST_PORT"] = statsd_address
        if config.dynamic_config.unleash:
            here["DYNAMIC_CONFIG_UNLEASH_URL"] = unleash_url
        if config.clusters:
            text = Path(mounted(server, config.clusters)).read_text()
            text = re.sub(r"([\w-]+):7833", lambda found: addresses[found[1]], text)
            (tmp_path / here.setdefault("CLUSTERS", "clusters.yaml")).write_text(text)
        processes.env = outer | server["environment"] | {"XDG_CACHE_HOME": str(tmp_path)}
        processes.env |= {f"TENUTO_{key}": value for key, value in here.items()}
        await processes.spawn("server", until="Serving")

        *_, probe = server["healthcheck"]["test"]
        probe = re.search(r"http://[^']+", probe)[0].replace(f":{config.ui.port}/", f":{web}/")
        async with httpx.AsyncClient(trust_env=False) as client:
            assert (await client.get(probe)).status_code == 200
            assert "tenuto_ready 1" in (await client.get(f"http://{metrics}/metrics")).text
            page = await client.get(f"http://127.0.0.1:{web}/clusters", headers={"host": host})
            assert page.status_code == 200
    if len(addresses) > 1:
        register = "--domain shop domain register --clusters cluster0,cluster1"
        assert processes.run(*register.split()).returncode == 0
        describe = f"--address {processes.addresses[1]} --domain shop domain describe"
        while processes.run(*describe.split()).returncode:
            await asyncio.sleep(0.05)
