"""A real Prometheus with the dashboard's queries and the alert rules, and Etsy's statsd."""

import asyncio
import json
import math
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

import tenuto
from support.metrics import get
from support.processes import free_port
from support.tools import PATH, TOOLS, http_status, serving
from support.watched import order
from tenuto.system.canary.cases import CASES

pytestmark = pytest.mark.clients

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY / "grafana/tenuto.json").read_text())


def queries():
    """As Grafana would send them; and what each rule compares with its threshold."""
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())):
        yield re.sub(r"\$(instance|domain)", ".*", target["expr"].replace("$__rate_interval", "1m"))
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((.*), (.*)\)", variable["query"]).groups()
        yield f'{metric}{{{label}!=""}}'
    for rule in RULES:
        yield re.fullmatch(r"(.*) (>|==) [\d.]+", rule["expr"])[1]


async def eventually(check, seconds=120):
    """`check` gives what is still wrong."""
    for _ in range(seconds * 4):
        if not (wrong := await check()):
            return
        await asyncio.sleep(0.25)
    raise AssertionError(wrong)


def canary(processes, metrics):
    others = [name for name in CASES if name != "workflow.echo"]
    settings = {"excludes": others, "cron": {"cronSchedule": "@every 1s"}}
    (processes.folder / "canary.yaml").write_text(
        yaml.dump({"canary": settings, "metrics": metrics})
    )
    return processes.spawn("canary", "--config", "canary.yaml", "start", until="Working")


async def two_clusters(processes, east_flags, west_metrics):
    members = {
        name: {"initialFailoverVersion": number, "rpcAddress": processes.addresses[number]}
        for number, name in enumerate(("east", "west"))
    }
    group = {"primaryClusterName": "east", "failoverVersionIncrement": 10, "clusterGroup": members}
    (processes.folder / "clusters.yaml").write_text(yaml.dump({"clusterGroupMetadata": group}))
    (processes.folder / "west.yaml").write_text(yaml.dump({"metrics": west_metrics}))
    processes.env["TENUTO_CLUSTER_SECRET"] = "a-secret-for-this-test"

    def serve(name, port, flags):
        words = f"--clusters clusters.yaml --cluster {name} --store sqlite:///{name}.db {flags}"
        return processes.spawn("server", "--port", str(port), *words.split(), until="Serving")

    await serve("east", processes.ports[0], east_flags)
    return await serve("west", processes.ports[1], "--config west.yaml --no-ui")


def test_promtool_accepts_the_rules():
    words = [shutil.which("promtool", path=PATH), "check", "rules", "--lint-fatal", ALERTS]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, f"{len(RULES)} rules found" in done.stdout) == (0, True), done


async def test_each_query_has_data_under_load_and_rules_see_an_outage(processes, tmp_path):
    jobs = ("tenuto-east", "tenuto-west", "tenuto-worker", "tenuto-canary")
    targets = {job: f"127.0.0.1:{free_port()}" for job in jobs}
    port_of = {job: address.partition(":")[2] for job, address in targets.items()}
    west = await two_clusters(
        processes,
        f"--ui-port {port_of['tenuto-east']}",
        {"prometheus": {"listenAddress": targets["tenuto-west"]}},
    )
    settings = "--global_domain true --clusters east,west --history_archival_status enabled"
    done = processes.run("--domain", "shop", "domain", "register", *settings.split())
    assert done.returncode == 0, done.stderr
    await canary(processes, {"prometheus": {"listenAddress": targets["tenuto-canary"]}})
    processes.env["TENUTO_DOMAIN"] = "shop"
    await processes.worker("support.watched:narrow", "--metrics-port", port_of["tenuto-worker"])

    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [address]}]}
            for job, address in targets.items()
        ],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    words = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    words.append(f"--web.listen-address=127.0.0.1:{(port := free_port())}")

    async def ask(query):
        status, text = await get(
            f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}"
        )
        assert status == 200, (query, text)
        return [
            e for e in json.loads(text)["data"]["result"] if math.isfinite(float(e["value"][1]))
        ]

    async def alerts():
        return {each["metric"]["alertname"] for each in await ask("ALERTS")}

    with serving(words, tmp_path, {}, lambda: http_status(port, "GET", "/-/ready") == 200):
        async with tenuto.connect(processes.address, domain="shop") as client:
            empty, runs = list(queries()), 0

            async def load_and_ask():
                nonlocal runs
                runs += len(await asyncio.gather(*(client.execute(order) for _ in range(10))))
                empty[:] = [query for query in empty if not await ask(query)]
                return empty

            async def miscounted():
                found = await ask('sum(workflow_success{domain="shop", workflowType="order"})')
                return found[0]["value"][1] != str(runs) and (found, runs)

            async def unseen():
                return {"TenutoDown", "TenutoReplicationFails"} - await alerts()

            await eventually(load_and_ask, 20)
            await eventually(miscounted)
            assert not await alerts() & {"TenutoDown", "TenutoNotReady", "TenutoShardsWithoutNode"}
            await processes.end(west)
            await client.execute(order)
            await eventually(unseen)


async def test_statsd_receives_the_metrics_of_a_server_and_a_canary(processes, tmp_path):
    port, console = free_port(), free_port()
    config = {"address": "127.0.0.1", "port": port, "backends": ["./backends/console"]}
    config |= {"mgmt_address": "127.0.0.1", "mgmt_port": console, "flushInterval": 3_600_000}
    (tmp_path / "statsd.js").write_text(json.dumps(config))
    words = [TOOLS / "node22/bin/node", TOOLS / "statsd/node_modules/statsd/stats.js", "statsd.js"]

    async def held(kind):
        reader, writer = await asyncio.open_connection("127.0.0.1", console, limit=2**24)
        writer.write(f"{kind}\n".encode())
        text = (await reader.readuntil(b"END\n")).decode()
        writer.close()
        return yaml.safe_load(text.removesuffix("END\n"))

    log = tmp_path / "node.log"
    with serving(words, tmp_path, {}, lambda: "server is up" in log.read_text()):
        processes.env["TENUTO_METRICS_STATSD_HOST_PORT"] = f"127.0.0.1:{port}"
        processes.env["TENUTO_METRICS_STATSD_FLUSH_INTERVAL"] = "200ms"
        server = await processes.server()
        await canary(processes, {"statsd": {"hostPort": f"127.0.0.1:{port}", "prefix": "canary"}})
        await processes.worker("support.watched")
        async with tenuto.connect(processes.address) as client:
            await asyncio.gather(*(client.execute(order) for _ in range(10)))
            await client.start(order.options(task_list="nobody"))
        waiting = "cadence.task_backlog_per_tl.domain.default.tasklist.nobody.tasklistType.decision"
        passed = "canary.tenuto_canary_cases_total.case.workflow_echo"
        passed += ".domain.cadence-canary.result.passed"
        success = "cadence.workflow_success.domain.default.tasklist.default.workflowType.order"

        async def missing():
            return {waiting, passed, success} - {*await held("gauges"), *await held("counters")}

        await eventually(missing)
        assert await processes.end(server, signal.SIGTERM) == 0
        counters, gauges, timers = [await held(kind) for kind in ("counters", "gauges", "timers")]
    assert (counters[success], counters["statsd.bad_lines_seen"]) == (10, 0)
    assert (gauges[waiting], gauges["cadence.tenuto_ready"]) == (1, 0)
    took = timers["cadence.cadence_latency.operation.Execute.waits.true"]
    assert len(took) == 10 and min(took) > 25
