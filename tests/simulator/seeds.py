"""Plays one seed."""

import collections
import traceback

from simulator.bugs import planted
from simulator.regions import RegionWorld
from simulator.world import World


def play(seed, bug=None, is_verbose=False, regions=False):
    """What went wrong if anything did, what happened how often, and the run's digest."""
    world = (RegionWorld if regions else World)(seed)
    world.is_verbose = is_verbose
    try:
        with planted(bug):
            world.play()
        failure = None
    except AssertionError as error:
        failure = str(error) or traceback.format_exc()
    except Exception:
        failure = traceback.format_exc()
    counts = {"acknowledged calls": world.acknowledged, "runs": len(world.auditor.heads)}
    return failure, collections.Counter(counts) + world.struck, world.digest()


def command(seed, bug=None, regions=False):
    return (
        f"make simulate FIRST={seed} SEEDS=1" + f" BUG={bug}" * bool(bug) + " REGIONS=1" * regions
    )
