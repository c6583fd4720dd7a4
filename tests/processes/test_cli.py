import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

import tenuto
from support.ledger import Ledger
from tenuto.cli import flags
from tenuto.cli.root import root

FACTORY = """
import os, pathlib, tenuto

@tenuto.workflow
async def whoami() -> int:
    return await Machine.pid()

class Machine:
    @tenuto.activity
    def pid(self) -> int:
        return os.getpid()

async def make(client):
    yield tenuto.Worker(client, "special", [whoami, Machine()])
    pathlib.Path(f"cleaned-{os.getpid()}").touch()
"""


@tenuto.workflow
async def whoami() -> int: ...


async def test_the_server_logs_json_and_stops_gracefully(processes):
    server = await processes.server()
    taken = processes.run("server", "--port", str(processes.port), "--store", "sqlite:///other.db")
    assert taken.returncode == 1 and "Stop what uses that port" in taken.stderr
    assert await processes.end(server, signal.SIGTERM) == 0
    lines = map(json.loads, server.log.read_text().splitlines())
    serving, stopping = (line for line in lines if line["message"] != "The cluster has changed")
    assert (serving["address"], stopping["message"]) == (processes.address, "Stopping")
    assert not (processes.folder / "tenuto.db-wal").exists()


async def test_a_worker_waits_for_its_server_and_runs_a_module(processes):
    worker = await processes.spawn("worker", "support/ledger.py", "-tl=books", until="Waiting")
    await processes.server()
    async with tenuto.connect(processes.address) as client:
        ledger = Ledger.run.options(task_list="books").with_signal(Ledger.enter, 0)
        assert await client.execute(ledger) == []
    assert await processes.end(worker, signal.SIGINT) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_processes_run_a_factory_and_stop_with_their_supervisor(processes, how):
    (processes.folder / "app.py").write_text(FACTORY)
    await processes.server()
    supervisor = await processes.worker("app:make", "--processes", "2")
    pids = set()
    async with tenuto.connect(processes.address) as client:
        while len(pids) < 2:
            pids.add(await client.execute(whoami.options(task_list="special")))
    assert await processes.end(supervisor, how) == (0 if how == signal.SIGTERM else -how)
    while not all((processes.folder / f"cleaned-{pid}").exists() for pid in pids):
        await asyncio.sleep(0.02)


async def test_domain_commands(processes):
    await processes.server()
    description = "[bold]-rd\x1b[2J"
    registered = processes.run("-do", "shop", "d", "re", "-rd=7", "--desc", description)
    assert (registered.returncode, registered.stdout) == (0, "Domain shop is registered.\n")
    again = processes.run("domain", "register", CADENCE_CLI_DOMAIN="shop")
    assert (again.returncode, again.stderr) == (1, "Error: The domain shop already exists.\n")
    table = processes.run("domain", "list").stdout
    assert "7 days" in table and "default" in table and "[bold]" in table and "\x1b" not in table
    described = json.loads(processes.run("--domain", "shop", "domain", "desc", "-pjson").stdout)
    assert described["description"] == description


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["domain", "list"], "Start one with `tenuto server`"),
        (["--address", "http://x", "domain", "list"], "host:port"),
        (["server", "--host", "0.0.0.0"], "--insecure"),
        (["server", "--store", "shop.db"], "sqlite:///relative.db"),
        (["worker", "nowhere"], "no module 'nowhere'"),
        (["worker", "json:nothing"], "no function 'nothing'"),
        (["--address", "sqlite:///:memory:", "worker", "json"], "at least one workflow"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(processes, words, cause):
    result = processes.run(*words)
    assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert not os.listdir(processes.folder)


def test_single_dashes_are_mended_in_flags_and_not_in_values():
    words = ["-do", "-ad", "d", "re", "-desc", "-rd", "-rd=3", "-h"]
    assert " ".join(flags.normalize(root, words)) == "--do -ad d re --desc -rd --rd 3 -h"


def test_help_loads_neither_protobuf_nor_asyncio():
    command = [sys.executable, "-X", "importtime", "-m", "tenuto", "worker", "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "--processes" in result.stdout
    assert "protobuf" not in result.stderr and "asyncio" not in result.stderr


async def test_find_a_run_and_reset_it(processes):
    await processes.server()
    await processes.worker("support.ledger")
    async with tenuto.connect(processes.address) as client:
        books = Ledger.run.options(id="[b]ooks")
        ledger = await client.start(books.with_signal(Ledger.enter, 2))
        await ledger.stack_trace()  # So that event 5 ends its first decision.
        for amount in (3, 0):
            await ledger.signal(Ledger.enter, amount)
        assert await ledger.result() == [2, 3]

        assert "[b]ooks   Ledger  completed" in processes.run("wf", "list").stdout
        assert "Ledger" not in processes.run("wf", "list", "-op").stdout
        mistyped = processes.run("wf", "list", "-q", "Workflowtype = 'Ledger'")
        assert mistyped.returncode == 1 and "did you mean WorkflowType" in mistyped.stderr

        reset = ["workflow", "reset", "-w", "[b]ooks", "--event_id", "5"]
        assert processes.run(*reset).returncode == 2
        preview = [
            line.split()[:3] for line in processes.run(*reset, "--dry_run").stdout.splitlines()
        ]
        assert preview.count(["activity", "book", "completed"]) == 2
        new = processes.run(*reset, "--reason", "audit").stdout.split()[-1].rstrip(".")
        assert await client.handle(books).result() == [2, 3]
    (listed,) = processes.run("wf", "l", "-q", f"RunID = '{new}'", "-pjson").stdout.splitlines()
    assert json.loads(listed)["closeStatus"].endswith("COMPLETED")
