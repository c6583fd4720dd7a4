"""Runs the peers and Tenuto in turn, several times, and prints the medians with their ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import chart

HERE = Path(__file__).parent

# Restate calls GitHub even with its telemetry off, so it gets a network with only loopback.
# Tenuto runs the same way, so that the two are measured alike.
AS_ROOT = [] if os.getuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

TOOLS = HERE.parent / ".tools/peers/bin"
PEERS = {
    "Restate": ["peer_restate.py"],
    "DBOS on PostgreSQL": ["peer_dbos.py", "--processes", "2"],
    "DBOS on SQLite": ["peer_dbos.py", "--db", "sqlite-wal", "--threads", "1"],
    "Temporal, local activities": ["peer_temporal.py", "--local"],
    "Temporal, task activities": ["peer_temporal.py"],
}
DRIVERS = PEERS | {
    "Tenuto, local activities": ["peer_tenuto.py", "--local"],
    "Tenuto, task activities": ["peer_tenuto.py"],
    "Tenuto embedded, local activities": ["peer_tenuto.py", "--local", "--embedded"],
}
ON_A_SLOW_DISK = ("Restate", "Tenuto, local activities", "Tenuto, task activities")
RATIOS = [  # Each of ours, and the peers whose best it is held against.
    ("Tenuto, local activities", "the best peer", PEERS),
    ("Tenuto, task activities", "the best peer", PEERS),
    ("Tenuto, task activities", "Temporal's", ["Temporal, task activities"]),
    ("Tenuto embedded, local activities", "DBOS on SQLite", ["DBOS on SQLite"]),
]
# For each workload: its figure, the unit, and whether more is better.
FIGURES = {
    "one": ("workflows_per_s", "workflows/s", True),
    "chain": ("steps_per_s", "steps/s", True),
    "fanout": ("median_s", "s", False),
    "latency": ("p50_ms", "ms", False),
}


def restate_binary():
    installed = HERE.parent.glob(".tools/node_modules/@restatedev/restate-server-linux-*/bin/*")
    found = os.environ.get("RESTATE_SERVER_BIN") or next(installed, None)
    return str(found or sys.exit("Restate is not installed. Run `make bench`."))


def measure(driver, seconds, slow_sync):
    script, *flags = driver
    command = [sys.executable, HERE / script, *flags, "--seconds", str(seconds)]
    if slow_sync:  # strace stops the processes only at these calls.
        syncs = "fsync,fdatasync"
        delay = ["-e", f"trace={syncs}", "-e", f"inject={syncs}:delay_exit={slow_sync}ms"]
        command = ["strace", "-fqq", "--seccomp-bpf", "-o", os.devnull, *delay, *command]
    environment = os.environ | {
        "RESTATE_SERVER_BIN": restate_binary(),
        "TEMPORAL_BIN": str(TOOLS / "temporal"),
        "PG_BIN": str(TOOLS),
    }
    return figures_of([*ISOLATED, *command], environment)


def figures_of(command, environment=None):
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    ours = (line for line in output.splitlines() if b'"workload":' in line)  # Peers log here too.
    return {line["workload"]: line for line in map(json.loads, ours)}


def median(rounds, workload, figure):
    return statistics.median(each[workload][figure] for each in rounds)


def print_table(rounds, ratios, workloads=FIGURES):
    """`rounds` has, for each name, what `figures_of` gave in each round."""
    columns = [(workload, *FIGURES[workload]) for workload in workloads]
    print("| |", " | ".join(f"`{workload}`, {unit}" for workload, _, unit, _ in columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for name, its in rounds.items():
        figures = (median(its, workload, figure) for workload, figure, *_ in columns)
        print(
            f"| {name} |", " | ".join(f"{n:,.0f}" if n >= 100 else f"{n:.2g}" for n in figures), "|"
        )
    for name, label, peers in ratios:
        cells = []
        for workload, figure, _, more_is_better in columns:
            ours, *theirs = (median(rounds[each], workload, figure) for each in (name, *peers))
            cells.append(f"{ours / max(theirs) if more_is_better else min(theirs) / ours:.2f}x")
        print(f"| **{name}, against {label}** |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="length of a closed loop")
    parser.add_argument("--slow-sync", type=int, metavar="MS", help="delay each sync; fewer peers")
    parser.add_argument("--chart", type=Path, help="a picture to draw")
    args = parser.parse_args()

    rounds = {name: [] for name in (ON_A_SLOW_DISK if args.slow_sync else DRIVERS)}
    for number in range(1, args.rounds + 1):
        for name, its in rounds.items():
            print(f"Round {number} of {args.rounds}: {name}", file=sys.stderr)
            its.append(measure(DRIVERS[name], args.seconds, args.slow_sync))

    ratios = [(ours, label, [p for p in peers if p in rounds]) for ours, label, peers in RATIOS]
    print_table(rounds, [each for each in ratios if each[0] in rounds and each[2]])
    ready, memory, core = (
        median(rounds["Tenuto, local activities"], "idle", figure)
        for figure in ("ready_s", "server_rss_mib", "server_core")
    )
    print(
        f"\nTenuto is ready in {ready:.2f} s. Idle, it has {memory:.0f} MiB, {core:.2%} of a core."
    )
    if args.chart:
        chart.draw(
            args.chart,
            {
                f"{workload}, {unit}\n{'more' if more else 'less'} is better": {
                    name: median(its, workload, figure) for name, its in rounds.items()
                }
                for workload, (figure, unit, more) in FIGURES.items()
            },
        )


if __name__ == "__main__":
    main()
