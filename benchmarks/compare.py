"""Runs Restate and Tenuto in turn, several times, and prints the medians with their ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

# Restate calls GitHub even with its telemetry off, so it gets a network with only loopback.
# Tenuto runs the same way, so that the two are measured alike.
AS_ROOT = [] if os.getuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

DRIVERS = {
    "Restate": ["peer_restate.py"],
    "Tenuto, local activities": ["peer_tenuto.py", "--local"],
    "Tenuto, task activities": ["peer_tenuto.py"],
    "Tenuto embedded, local activities": ["peer_tenuto.py", "--local", "--embedded"],
}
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


def measure(driver, seconds):
    script, *flags = driver
    command = [*ISOLATED, sys.executable, HERE / script, *flags, "--seconds", str(seconds)]
    environment = os.environ | {"RESTATE_SERVER_BIN": restate_binary()}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return {line["workload"]: line for line in map(json.loads, output.splitlines())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="length of a closed loop")
    args = parser.parse_args()

    rounds = {name: [] for name in DRIVERS}
    for number in range(1, args.rounds + 1):
        for name, driver in DRIVERS.items():
            print(f"Round {number} of {args.rounds}: {name}", file=sys.stderr)
            rounds[name].append(measure(driver, args.seconds))

    def median(name, workload, figure):
        return statistics.median(each[workload][figure] for each in rounds[name])

    print("| |", " | ".join(f"`{key}`, {unit}" for key, (_, unit, _) in FIGURES.items()), "|")
    print("| --- " * (len(FIGURES) + 1) + "|")
    for name in DRIVERS:
        cells = []
        for workload, (figure, _, more_is_better) in FIGURES.items():
            ours, theirs = median(name, workload, figure), median("Restate", workload, figure)
            ratio = ours / theirs if more_is_better else theirs / ours
            cell = f"{ours:,.0f}" if ours >= 100 else f"{ours:.2g}"
            cells.append(cell if name == "Restate" else f"{cell} ({ratio:.2f}x)")
        print(f"| {name} |", " | ".join(cells), "|")
    ready, memory = (
        median("Tenuto, local activities", "idle", f) for f in ("ready_s", "server_rss_mib")
    )
    print(f"\nTenuto's server is ready in {ready:.2f} s, and takes {memory:.0f} MiB when idle.")


if __name__ == "__main__":
    main()
