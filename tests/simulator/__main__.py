"""Runs seeds. Each failure is printed with the command that repeats it."""

import argparse
import collections
import concurrent.futures
import os
import sys
import traceback

from simulator.bugs import BUGS, planted
from simulator.world import World


def play(seed, bug=None, is_verbose=False):
    """What went wrong if anything did, what happened how often, and the run's digest."""
    world = World(seed)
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


def command(seed, bug=None):
    return f"make simulate FIRST={seed} SEEDS=1" + (f" BUG={bug}" if bug else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--bug", choices=BUGS, help="plant one, to see it caught")
    parser.add_argument("--trace", action="store_true", help="print each call, commit and fault")
    args = parser.parse_args()
    seeds, totals, failed = range(args.first, args.first + args.count), collections.Counter(), 0
    with concurrent.futures.ProcessPoolExecutor(min(args.count, os.cpu_count())) as pool:
        outcomes = pool.map(
            play, seeds, [args.bug] * args.count, [args.trace] * args.count, chunksize=10
        )
        for seed, (failure, counts, _) in zip(seeds, outcomes, strict=True):
            totals += counts
            if failure:
                failed += 1
                print(
                    f"Seed {seed} failed: {failure}\nRepeat it: {command(seed, args.bug)}",
                    flush=True,
                )
    print(", ".join(f"{count:,} {what}" for what, count in totals.most_common()))
    print(f"{args.count - failed} of {args.count} seeds passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
