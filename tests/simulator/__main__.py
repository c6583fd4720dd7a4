"""Runs seeds. Each failure is printed with the command that repeats it."""

import argparse
import collections
import concurrent.futures
import functools
import os
import sys
import traceback

from simulator.bugs import BUGS, REGION_BUGS, planted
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--bug", choices=BUGS | REGION_BUGS, help="plant one, to see it caught")
    parser.add_argument("--trace", action="store_true", help="print each call, commit and fault")
    parser.add_argument("--regions", action="store_true", help="three clusters, with failovers")
    args = parser.parse_args()
    seeds, totals, failed = range(args.first, args.first + args.count), collections.Counter(), 0
    with concurrent.futures.ProcessPoolExecutor(min(args.count, os.cpu_count())) as pool:
        each = functools.partial(play, bug=args.bug, is_verbose=args.trace, regions=args.regions)
        outcomes = pool.map(each, seeds, chunksize=10)
        for seed, (failure, counts, _) in zip(seeds, outcomes, strict=True):
            totals += counts
            if failure:
                failed += 1
                again = command(seed, args.bug, args.regions)
                print(f"Seed {seed} failed: {failure}\nRepeat it: {again}", flush=True)
    print(", ".join(f"{count:,} {what}" for what, count in totals.most_common()))
    print(f"{args.count - failed} of {args.count} seeds passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
