"""`tenuto dev` and the commands for several clusters, on real processes."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import stat
import time

import pytest

from cli.conftest import Cli
from support.processes import Processes, free_port
from tenuto.store import siblings
from tenuto.store.protocol import StoreError

pytestmark = pytest.mark.sqlite

BOTH = "--clusters cluster0,cluster1"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with contextlib.closing(Processes(tmp_path_factory.mktemp("dev"))) as processes:
        asyncio.run(processes.dev("--clusters", "2"))
        yield processes


@pytest.fixture
def cli(pair, monkeypatch):
    """At cluster0, in a domain that is not yet registered. `cli.there` leads to cluster1."""
    monkeypatch.chdir(pair.folder)
    made = Cli(pair)
    made.domain, made.there = f"d{made.id}", f"--address {pair.addresses[1]}"
    return made


def is_served(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


def test_a_domain_says_where_it_is_active(cli):
    cli("domain register --clusters cluster0")
    cli.start("-w ID -wt T")
    assert "not among its clusters" in cli.fails("domain update --ac cluster1")
    cli(f"domain update {BOTH}")
    assert "in cluster1, which has all" in cli("domain update --ac cluster1 --ft grace")
    assert "WorkflowExecutionStarted" in cli(f"{cli.there} workflow show -w ID")
    assert "active-passive" in cli("d desc") and "FailoverHistory" not in cli("d desc")
    assert "No worker" not in cli.run("wf start -wt T").stderr  # This cluster cannot tell.
    assert "region.eu  cluster0" in cli("domain update --acs region.eu:cluster0")
    assert "cluster1, cluster0" in cli(f"domain list --prefix {cli.domain}")
    cli.until("region.eu", f"{cli.there} domain describe")
    cli(f"{cli.there} wf signalwithstart -w eu -wt T -n go -cascope region -caname eu")
    assert "Cluster attribute region.eu" in " ".join(cli("wf describe -w eu").split())
    template = "{{.Type}},{{.FromCluster}},{{.ToCluster}},{{.Attribute}}"
    moves = cli("d lfh --format", template).split()
    assert moves == ["forced,,cluster0,region.eu", "graceful,cluster0,cluster1,"]
    assert "Say where to" in cli.fails("domain failover", code=2)


def test_a_killed_cluster_is_waited_for_and_comes_back(cli):
    cli(f"domain register {BOTH}")
    cli("--do IDaway domain register --ac cluster1", *BOTH.split())
    os.kill(int((cli.processes.folder / "tenuto-dev/cluster1.pid").read_text()), signal.SIGKILL)
    cli.until("unknown", "cluster replication")
    cli.start("-w ID -wt T")
    (seen,) = cli.json("cluster replication")
    assert [bool(each["trouble"]) for each in seen["clusters"]] == [False, True]
    (feed,) = seen["feeds"]
    assert feed["waiting"] > 0 and feed["lagSeconds"] > 0 and feed["deadLetters"] is None
    assert "the failover was forced" in cli.fails("--do IDaway d fo --ac cluster0 --fts 1")
    assert "There are: cluster0, cluster1" in cli.fails("dev revive ../cluster1")
    assert cli("dev revive cluster1") == "cluster1 is up.\n"
    cli.until("WorkflowExecutionStarted", f"{cli.there} workflow show -w ID")


def test_dead_letters_are_read_merged_and_purged(cli):
    dlq = f"{cli.there} admin dlq"
    cli(f"{cli.there} domain register --gd false")  # Which has the name that the other needs.
    cli(f"domain register {BOTH}")
    for name in ("one", "two", "three"):
        cli.start(f"-w {name} -wt T")
        cli.until(name, f"{dlq} read")
    assert cli.json(f"{dlq} count") == [{"SourceCluster": "cluster0", "Count": 3}]
    assert cli.json("admin dlq count") == [{"SourceCluster": "cluster1", "Count": 0}]
    (first,) = json.loads(cli(f"{dlq} read --source_cluster cluster0 --mmc 1 --format json"))
    assert first["WorkflowID"] == "one" and "another domain of that name" in first["Cause"]

    assert "still has 3 dead letters" in cli.fails(f"{dlq} merge")
    assert "Add --yes" in cli.fails(f"{dlq} purge")
    assert "Leave out --shards" in cli.fails(f"{dlq} purge --shards 1 --yes")
    assert "no such queue" in cli.fails(f"{dlq} purge --dlq_type domain --yes")
    assert "This is cluster1" in cli.fails(f"{dlq} purge --source_cluster cluster1 --yes")
    assert cli(f"{dlq} purge --lm {first['TaskID']} --yes") == "Purged 1 dead letter.\n"

    cli(f"{cli.there} domain deprecate")
    cli(f"{cli.there} domain delete --yes")
    cli("domain update --desc again")  # So that it is sent now, and not at the next heartbeat.
    cli.until("active-passive", f"{cli.there} domain describe")
    assert cli(f"{dlq} merge") == "Merged 2 dead letters.\n"
    assert "WorkflowExecutionStarted" in cli(f"{cli.there} workflow show -w three")
    assert cli.json(f"{dlq} read") == []


def test_dev_refuses_what_it_cannot_run(cli):
    taken, free = cli.processes.ports[1], free_port()
    assert "Another `tenuto dev`" in cli.processes.run("dev", "--port", str(free)).stderr
    ports = ("--clusters", "2", "--port", f"{free},{taken}")
    refusal = cli.processes.run("dev", "--data", "other", *ports).stderr
    assert refusal.startswith(f"Error: Cannot listen on 127.0.0.1:{taken} for cluster1")
    assert not list(cli.processes.folder.glob("other/*.db"))
    assert "cannot have the port 66000" in cli.fails("dev --port 64000", code=2)
    assert "one port, or 3" in cli.fails("dev --port 1,2", code=2)
    assert "used twice" in cli.fails("dev --port 20000 --web-port 21000", code=2)
    assert "No `tenuto dev` is running" in cli.fails("dev kill cluster0 --data other")


async def test_dev_leaves_nothing_running_and_keeps_its_data(processes):
    addresses, cli = processes.addresses[:2], Cli(processes, "shop")
    dev = await processes.dev("--clusters", "2")
    secret = processes.folder / "tenuto-dev/cluster-secret"
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    cli(f"domain register {BOTH} --has enabled")
    cli.start("-w ID -wt T")
    assert await processes.end(dev, signal.SIGINT) == 0
    assert not any(map(is_served, addresses))
    assert secret.read_text() not in dev.log.read_text()
    assert "has 2 clusters" in processes.run("dev", "--clusters", "1").stderr

    dev = await processes.dev("--clusters", "2")
    cli.until("WorkflowExecutionStarted", f"--address {addresses[1]} workflow show -w ID")
    await processes.end(dev)
    deadline = time.monotonic() + 60
    while any(map(is_served, addresses)):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.05)


async def test_a_cluster_that_forwards_nothing_names_the_remedy(processes, monkeypatch):
    members = {
        name: {"initialFailoverVersion": n, "rpcAddress": processes.addresses[n]}
        for n, name in enumerate("ab")
    }
    group = {"primaryClusterName": "a", "clusterGroup": members}
    group["clusterRedirectionPolicy"] = {"policy": "noop"}
    (processes.folder / "group.yaml").write_text(json.dumps({"clusterGroupMetadata": group}))
    processes.env |= {"TENUTO_CLUSTERS": "group.yaml", "TENUTO_CLUSTER": "a"}
    processes.env["TENUTO_CLUSTER_SECRET"] = "s" * 16
    await processes.server()
    cli = Cli(processes, "shop")
    cli("domain register --clusters a,b")
    monkeypatch.setattr("tenuto.cli.failovers._NEWS_SECONDS", 0)
    assert "no word that b has taken" in cli.fails("domain failover --ac b --fts 1")
    (line,) = cli.fails("workflow start -wt T").splitlines()
    assert "active in cluster: b" in line and "tenuto domain failover" in line


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sqlite:///data/shop.db", "sqlite:///data/shop_c1.db"),
        ("postgresql://u:p%40@h:1/shop?a=b", "postgresql://u:p%40@h:1/shop_c1?a=b"),
        ("postgresql:///shop?host=/run", "postgresql:///shop_c1?host=/run"),
        ("cassandra://h,i/shop/", "cassandra://h,i/shop_c1"),
        ("mongodb://u:p@h/shop", "mongodb://u:p@h/shop_c1?authSource=shop"),
        ("mongodb://u:p@h/shop?authSource=admin", "mongodb://u:p@h/shop_c1?authSource=admin"),
    ],
)
def test_each_cluster_has_a_database_of_its_own(url, expected):
    assert siblings.named(url, "c1") == expected


@pytest.mark.parametrize("url", ["sqlite:///:memory:", "mysql://u:hush@h", 'mysql://u:hush@h/a"b'])
def test_a_database_needs_a_plain_name(url):
    with pytest.raises(StoreError, match="must name") as caught:
        siblings.named(url, "c1")
    assert "hush" not in str(caught.value)
