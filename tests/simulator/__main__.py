"""Runs seeds. Each failure is printed with the command that repeats it."""

import argparse
import collections
import concurrent.futures
import functools
import os
import sys

from simulator.bugs import BUGS, REGION_BUGS
from simulator.seeds import command, play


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
