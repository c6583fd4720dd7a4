"""`tenuto admin import`, from one real server to another."""

import asyncio
import contextlib
import json

import pytest

from cli.conftest import Cli
from cli.test_terminal import Terminal
from support.processes import Processes, free_port

pytestmark = pytest.mark.sqlite


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with contextlib.closing(Processes(tmp_path_factory.mktemp("target"))) as processes:
        asyncio.run(processes.server())
        yield processes


@pytest.fixture
def new(alone, empty):
    """The target. `alone` is the source, with one open run."""
    alone.start("-w order -wt checkout")
    made = Cli(empty, alone.domain)
    made.importing = f"admin import --from {alone.processes.address}"
    return made


def test_a_dry_run_and_then_an_import(new):
    assert "Nothing was changed." in new(f"{new.importing} --dry_run")
    new.fails("domain describe")
    (report,) = new.json(new.importing)
    assert (report["copied"], report["released"], report["problems"]) == (1, 1, [])
    new("wf signal -w order -n paid")


def test_a_problem_gives_an_exit_code_even_when_forced(alone, new):
    alone("wf pause -w order --reason audit")
    said = new.fails(f"{new.importing} --wait 0")
    assert "Found 1 problem. Holding 1 run" in said and said.endswith("and import again.\n")
    forced = new.run(f"{new.importing} --wait 0 --force --print_json")
    report = json.loads(forced.stdout)
    assert (forced.exit_code, report["released"]) == (1, 1)
    assert report["problems"][0]["workflow_id"] == "order"


def test_force_is_advised_where_another_import_would_not_help(alone, new):
    new(new.importing)
    for side in (alone, new):
        side(f"wf signal -w order -n {'here' if side is new else 'there'}")
    alone.start("-w later -wt checkout")
    said = new.fails(new.importing)
    assert said.endswith("releases them. Import with --force to release the other runs.\n")
    assert new.fails(f"{new.importing} --force").endswith("Found 1 problem. Released 1 run.\n")
    alone.start("-w paused -wt checkout")
    alone("wf pause -w paused --reason audit")
    said = new.fails(f"{new.importing} --wait 0")
    assert "import again. If only runs that were not copied remain, import with --force" in said


def test_a_terminal_shows_progress_and_is_asked_before_the_release(new):
    terminal = Terminal(new, *new.importing.split())
    terminal.expect("[y/N]", "\n")
    assert terminal.end() == 0
    assert "Copying runs" in terminal.shown and "Holding 1 run" in terminal.shown


def test_mistakes_are_named(new):
    nowhere = f"127.0.0.1:{free_port()}"
    assert f"Cannot reach a server at {nowhere}" in new.fails(f"admin import --from {nowhere}")
    assert "no domain 'missing'" in new.fails(f"{new.importing} --domain missing")
    assert "--force releases" in new.fails(f"{new.importing} --force --hold", code=2)
    assert "a:b" in new.fails("admin import --from a:b")
