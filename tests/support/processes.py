"""Real `tenuto` processes, which a test may kill."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from support import stores

TESTS = Path(__file__).parent.parent
TENUTO = [sys.executable, "-m", "tenuto"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.env = os.environ | {"TENUTO_ADDRESS": self.address, "PYTHONPATH": str(TESTS)}
        self.env["TENUTO_UI_PORT"] = "0"
        self.store = f"sqlite:///{folder}/tenuto.db"
        if stores.chosen:
            self.store = self.env["TENUTO_STORE"] = stores.chosen.emptied()
        self._started = []

    async def spawn(self, *words, until):
        """Start a command, and wait for its log to show a text. The log is kept as `.log`."""
        log = self.folder / f"{words[0]}-{len(self._started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*TENUTO, *words], cwd=self.folder, env=self.env, stderr=file
            )
        process.log = log
        self._started.append(process)
        while until not in log.read_text():
            assert process.poll() is None, log.read_text()
            await asyncio.sleep(0.02)
        return process

    async def server(self):
        return await self.spawn("server", "--port", str(self.port), until="Serving")

    async def worker(self, *words):
        return await self.spawn("worker", *words, until="Working")

    def run(self, *words, **env):
        return subprocess.run(
            [*TENUTO, *words],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=60,
        )

    async def end(self, process, how=signal.SIGKILL):
        process.send_signal(how)
        return await asyncio.to_thread(process.wait)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
