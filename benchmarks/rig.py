"""A real server on its default settings, with a client, and workers on demand."""

import asyncio
import contextlib
import signal
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import load
import tenuto
from peer_tenuto import COMMAND, QUIET


class Rig:
    def __init__(self, url):
        port, tchannel_port = load.free_ports(2)
        self._ports = ["--port", str(port), "--tchannel-port", str(tchannel_port)]
        self.address, self.tchannel_address = f"{load.HOST}:{port}", f"{load.HOST}:{tchannel_port}"
        self._url = url
        self.serving = contextlib.ExitStack()

    def start_server(self):
        """In place of the one before, which is killed."""
        self.serving.close()
        argv = [*COMMAND, "server", "--store", self._url, *self._ports, *QUIET]
        self.server = self.serving.enter_context(load.child(argv, stop=signal.SIGKILL))

    def worker(self):
        argv = [*COMMAND, "--address", self.address, "worker", "workloads", *QUIET]
        return load.child(argv, cwd=Path(__file__).parent)

    def memory(self, field="VmRSS"):
        """The server's, in MB. VmHWM is its peak."""
        lines = Path(f"/proc/{self.server.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


@contextlib.asynccontextmanager
async def running(url=None):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(url or f"sqlite:///{folder}/tenuto.db")
        with rig.serving:
            rig.start_server()
            async with tenuto.connect(rig.address, wait=timedelta(seconds=30)) as rig.client:
                yield rig


async def repeat(call, count, clients=64):
    """How many times a second `call(number)` ran."""

    async def some():
        for number in remaining:
            await call(number)

    remaining, began = iter(range(count)), time.perf_counter()
    await asyncio.gather(*(some() for _ in range(clients)))
    return count / (time.perf_counter() - began)
