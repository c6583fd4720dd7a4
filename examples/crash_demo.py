"""Runs order.py, kills it midway, runs it again, and checks that no finished step repeats."""

import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = ["reserved", "charged", "packed", "shipped", "done:"]


def run(folder: str, kill_at: str | None = None) -> list[str]:
    """The first word of each line that the order printed."""
    words = []
    command = [sys.executable, Path(__file__).with_name("order.py")]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(f"    {line}", end="", flush=True)
            words.append(line.split()[0])
            if words[-1] == kill_at:
                process.kill()
    return words


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("Starting an order.", flush=True)
        words = run(folder, kill_at="packing")
        print("Killed the process with SIGKILL. Starting it again.", flush=True)
        words += run(folder)
    finished = [word for word in words if word in STEPS]
    if finished != STEPS:
        sys.exit(f"Expected each step once, but saw: {finished}")
    print("The order finished, and no finished step ran twice.")


if __name__ == "__main__":
    main()
