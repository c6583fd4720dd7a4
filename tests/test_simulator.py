import gc
import os
import subprocess
import sys

import pytest

from simulator.bugs import BUGS, REGION_BUGS
from simulator.regions import RegionWorld
from simulator.seeds import command, play
from simulator.workloads import User
from simulator.world import World
from support.processes import TESTS

# A process that is killed leaves coroutines that never began.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(autouse=True)
def _collect_them():
    """Or they would be blamed on a later test."""
    yield
    gc.collect()


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_seeds_pass(first):
    for seed in range(first, first + 50):
        failure = play(seed)[0]
        assert failure is None, f"{failure}\nRepeat it: {command(seed)}"


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    seeds = (n for n in range(5000) if bug != "unfenced-read" or World(n).can_depose_a_server)
    seed = next(seed for seed in seeds if play(seed, bug)[0])
    assert play(seed)[0] is None


def test_a_seed_decides_everything_also_in_another_process():
    script = (
        "from simulator.seeds import play; print([play(n)[2] for n in range(29, -1, -1)][::-1])"
    )
    env = os.environ | {"PYTHONPATH": str(TESTS), "PYTHONHASHSEED": "7"}
    theirs = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    ours = [play(seed)[2] for seed in range(30)]
    assert theirs.stdout == f"{ours}\n" and len(set(ours)) == 30


@pytest.mark.parametrize("bug", [None, "reply-before-commit"])
def test_the_command_runs_seeds_and_says_how_to_repeat_one(bug):
    seed = next(n for n in range(5000) if bool(play(n, bug)[0]) == bool(bug))
    words = [sys.executable, "-m", "simulator", str(seed), "1", *(["--bug", bug] if bug else [])]
    done = subprocess.run(words, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == bool(bug) and (command(seed, bug) in done.stdout) == bool(bug)
    assert done.stdout.endswith(f"{int(not bug)} of 1 seeds passed.\n")


def test_a_seed_that_shows_nothing_does_not_pass(monkeypatch):
    monkeypatch.setattr(User, "acknowledged", lambda _, call: call)
    assert "Nothing was acknowledged" in play(0)[0]


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_seeds_of_three_clusters_pass(first):
    for seed in range(first, first + 10):
        failure = play(seed, regions=True)[0]
        assert failure is None, f"{failure}\nRepeat it: {command(seed, regions=True)}"


@pytest.mark.parametrize("bug", REGION_BUGS)
def test_a_planted_bug_in_replication_is_caught(bug):
    is_of_forced = bug not in ("handover-not-awaited", "lanes-not-rebuilt")
    seeds = (n for n in range(2000) if RegionWorld(n).is_forced == is_of_forced)
    seed = next(seed for seed in seeds if play(seed, bug, regions=True)[0])
    assert play(seed, regions=True)[0] is None
