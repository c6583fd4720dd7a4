"""DBOS and Tenuto in turn on one PostgreSQL, and then Tenuto on each other store.

The servers are those of the tests, which sync every commit, so it needs PYTHONPATH=tests.
"""

import argparse
import contextlib
import sys

import compare
from support import stores

WORKLOADS = ("one", "chain", "latency")
DBOS = {"DBOS": compare.PEERS["DBOS on PostgreSQL"]}
TENUTO = {
    name: compare.DRIVERS[name] for name in ("Tenuto, local activities", "Tenuto, task activities")
}


def measure(name, drivers, count, seconds):
    """Each run gets a new database."""
    rounds = {label: [] for label in drivers}
    with contextlib.nullcontext() if name == "sqlite" else stores.running(name) as server:
        for number in range(1, count + 1):
            for label, (script, *flags) in drivers.items():
                print(f"{name}, round {number} of {count}: {label}", file=sys.stderr)
                command = [sys.executable, compare.HERE / script, *flags, "--seconds", str(seconds)]
                command += ["--deadline", "300", "--workloads", *WORKLOADS]
                command += ["--store", server.fresh()] if server else []
                rounds[label].append(compare.figures_of(command))
    return rounds


def main():
    names = (*stores.NAMES, "sqlite")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3, help="on PostgreSQL; the others get one")
    parser.add_argument("--seconds", type=float, default=4, help="length of a closed loop")
    args = parser.parse_args()

    if "postgresql" in args.stores:
        rounds = measure("postgresql", DBOS | TENUTO, args.rounds, args.seconds)
        print("On PostgreSQL:\n")
        compare.print_table(rounds, [(name, "DBOS", DBOS) for name in TENUTO], WORKLOADS)
    others = {
        label.replace("Tenuto", name): its
        for name in args.stores
        if name != "postgresql"
        for label, its in measure(name, TENUTO, 1, args.seconds).items()
    }
    if others:
        print("\nTenuto on the other stores:\n")
        compare.print_table(others, [], WORKLOADS)


if __name__ == "__main__":
    main()
