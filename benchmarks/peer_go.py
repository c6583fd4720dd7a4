"""Cadence's Go client, unchanged, over each transport. The program in go/ takes any address."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import uvloop

import rig


async def main(program, seconds):
    for transport in ("grpc", "tchannel"):
        async with rig.running() as running:
            address = running.address if transport == "grpc" else running.tchannel_address
            flags = ["-transport", transport, "-address", address, "-seconds", seconds]
            subprocess.run([program, *flags], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", default="10", help="length of a closed loop")
    with tempfile.TemporaryDirectory() as folder:
        build = ["go", "build", "-o", f"{folder}/load", "."]
        subprocess.run(build, cwd=Path(__file__).parent / "go", check=True)
        uvloop.run(main(f"{folder}/load", parser.parse_args().seconds))
