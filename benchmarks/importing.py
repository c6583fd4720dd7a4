"""An import between two servers: its time, that of a repeat, and the command's memory."""

import argparse
import json
import os
import subprocess
import time

import uvloop

import rig
import workloads
from peer_tenuto import COMMAND


def timed(source, target, *flags):
    words = ["--address", target.address, "admin", "import", "--from", source.address]
    argv = [*COMMAND, *words, "--rps", "1000000", "--yes", "--print_json", *flags]
    began = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as command:
        report = json.load(command.stdout)
        peak = os.wait4(command.pid, 0)[2].ru_maxrss * 1024 / 1e6
    assert not report["problems"], report
    return report, f"{time.perf_counter() - began:.1f} s and {peak:.0f} MB"


async def main(count, steps):
    async with rig.running() as source, rig.running() as target:
        client = source.client
        with source.worker():
            await rig.repeat(lambda _: client.execute(workloads.chain, steps, False), count // 2)
        await rig.repeat(lambda _: client.start(workloads.chain, 1, False), count - count // 2)
        copied, first = timed(source, target, "--hold")
        released, second = timed(source, target)
    assert copied["copied"] == released["released"] == count, (copied, released)
    print(
        f"{count:,} runs, half of them open, with {copied['events']:,} events. "
        f"Copying and verifying: {first}. Repeating and releasing: {second}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=1, help="Of each closed run.")
    asked = parser.parse_args()
    os.environ["TENUTO_UI_PORT"] = "0"
    uvloop.run(main(asked.runs, asked.steps))
