"""Batch jobs, the scanner and the canary, as their commands run them on a real server."""

import asyncio
import json
import re
import sqlite3
import urllib.request

import pytest

from cli.conftest import Cli
from support import stores
from support.processes import free_port


def test_a_batch_job_is_started_followed_and_listed(cli):
    for n in range(3):
        cli.start(f"-w ID{n} -wt tray -tl default")
    which = ["-q", f"WorkflowID IN ('{cli.id}0', '{cli.id}1', '{cli.id}2')"]
    job = "wf batch start -re tidying -bt"
    assert "would signal 3 runs in default" in cli.fails(f"{job} signal -sn put", *which)
    (done,) = cli.json(f"{job} signal -sn put -in '[1]' --yes --wait", *which)
    assert (done["status"], done["progress"]["SuccessCount"]) == ("completed", 3)
    assert cli("wf query -w ID2 -qt current_state") == "[[1]]\n"
    assert re.search(r"Done +3 of 3\n", cli(f"wf batch describe -jid {done['jobID']}"))
    assert [each["reason"] for each in cli.json("wf batch list")] == ["tidying"]
    assert Cli(cli.processes, "cadence-system").json("wf batch list") == []
    failed = cli.run(f"{job} reset --reset_type LastContinuedAsNew -y --wait", *which)
    assert failed.exit_code == 1 and "does not continue an earlier one" in failed.stdout


@pytest.fixture
def crowded(alone):
    """At one a second, its runs take minutes."""
    for n in range(120):
        alone.start(f"-w ID{n} -wt tray -tl nobody")
    return alone


def test_a_batch_job_is_tuned_and_terminated(crowded):
    (job,) = crowded.json("wf batch start -re r -bt cancel -y --rps 1", "-q", "CloseTime = missing")
    named = f"-jid {job['jobID']}"
    crowded(f"wf batch tune {named} --concurrency 2")
    crowded.until("1 a second, 2 at once", f"wf batch describe {named}")
    crowded(f"wf batch terminate {named} -re enough")
    assert re.search(
        r"Status +terminated\n.*Trouble +enough", crowded(f"wf batch desc {named}"), re.S
    )


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("-bt signal", "needs --signal_name"),
        ("-bt reset", "needs --reset_type"),
        ("-bt cancel -sn x", "--signal_name needs --batch_type signal"),
        ("-bt signal -sn x -in {", "--input"),
        ("-bt cancel -q ''", "needs --query"),
        ("-bt cancel -q 'Nope = 1'", "Nope"),
    ],
)
def test_a_bad_batch_job_is_not_started(alone, line, why):
    assert why in alone.run(f"wf batch start -y -re r -q 'CloseTime = missing' {line}").stderr
    assert alone.json("wf batch list") == []


@pytest.mark.sqlite
def test_damage_is_found_mended_and_reported(processes, tmp_path):
    server, cli = asyncio.run(processes.server()), Cli(processes)
    assert "no report" in cli.fails("admin db report")
    assert "No scan has finished" in cli.fails("admin db fix")
    for name in "abc":
        cli.start(f"-w {name} -wt tray -tl default")
    server.terminate()
    server.wait()
    with sqlite3.connect(tmp_path / "tenuto.db") as db:
        db.execute("DELETE FROM backlog WHERE workflow_id != 'a'")
        db.execute("UPDATE runs SET data = x'00' WHERE workflow_id = 'b'")
    db.close()
    asyncio.run(processes.server())

    scan = cli.run("admin db scan")
    assert scan.exit_code == 1 and re.search(r"Outcome +2 corrupted\n", scan.stdout)
    assert "missing from the backlog of decision/default" in scan.stdout
    assert cli.run("admin db clean --dry_run").stdout.count("would fix") == 3
    assert [each["result"] for each in cli.json("admin wf fix_corruption -w c")] == ["fixed"]
    (fixed,) = cli.json("admin db fix")
    assert json.loads(cli(f"admin db copy {fixed['copy']}"))["subject"]["workflow_id"] == "b"
    assert cli.json("admin db report") == [fixed]
    assert "no findings" in cli("admin db scan --invariant wake_up,state_matches_history")
    assert [row["kind"] for row in cli.json("admin db list")] == ["scan", "fix", "dry run", "scan"]
    assert "no workflow 'z'" in cli.fails("admin wf fc -w z")
    assert "wake_up" in cli.fails("admin db scan --invariant nope", code=2)


def test_scans_are_scheduled_and_stopped(cli, crowded):
    system = Cli(cli.processes, "cadence-system")
    name = cli("admin db scan --rps 1 --detach").strip()
    assert "is not a scan that has finished" in cli.fails(f"admin db fix --scan {name}")
    cli(f"admin db stop {name}")
    assert "Stopped by" in cli.run(f"admin db report {name}").stdout
    cli("admin db enable")
    cli("admin db enable --cron '@every 1s' --only_domain cadence-batcher")
    cli.until("no findings", "admin db list")
    cli("admin db disable")
    assert system.json("schedule list") == []


def test_the_canary_passes_on_a_real_server(processes, tmp_path):
    words = ("server", "--port", str(processes.port), "--archive", str(tmp_path / "archive"))
    asyncio.run(processes.spawn(*words, until="Serving"))
    done = processes.run("canary", "run")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    is_bare = "cassandra" in processes.store and not stores.index
    assert (done.stdout.count(" passed "), done.stdout.count(" skipped ")) == (
        19 - is_bare,
        is_bare,
    )


def test_a_failed_case_gives_an_exit_code(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("canary:\r\n  caseTimeout: 1ms\r\n", "utf-16")
    done = cli.processes.run("canary", "-c", str(tmp_path / "c.yaml"), "run", "--case", "timeout")
    assert done.returncode == 1 and re.search(
        r"workflow.timeout +failed .* It timed out", done.stdout
    )
    assert "There is no config/canary/prod.yaml" in cli.fails("canary --env prod run")


def test_the_canary_that_keeps_running_reports_metrics(processes, tmp_path):
    from tenuto.system.canary.cases import CASES

    port, folder = free_port(), tmp_path / "config" / "canary"
    folder.mkdir(parents=True)
    (folder / "development.yaml").write_text(
        f"canary: {{excludes: {list(CASES)[1:]}, cron: {{cronSchedule: '@every 1s'}}}}\n"
        f"metrics: {{prometheus: {{listenAddress: '127.0.0.1:{port}'}}}}"
    )
    asyncio.run(processes.server())
    assert processes.run("canary", "start", "-mode", "cronCanary").returncode == 0
    canary = asyncio.run(processes.spawn("canary", "start", "-mode", "worker", until="Working"))
    Cli(processes, "cadence-canary").until("workflow.sanity", "wf list --status completed")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        counts = dict(re.findall(r'cases_total{.*result="(\w+)"} (\d+)', response.read().decode()))
    assert int(counts["passed"]) > 0 == int(counts["failed"])
    canary.terminate()
    assert canary.wait() == 0
