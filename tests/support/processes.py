"""Real `tenuto` processes, which a test may kill."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from support import stores

TESTS = Path(__file__).parent.parent
TENUTO = [sys.executable, "-m", "tenuto"]
_NOBODY = 65534


def _ports():
    """From below the system's own range, in blocks that a UDP socket keeps from other test runs.

    The upper half of a block is left for TChannel, which a server opens 100 above its port.
    """
    for first in range(12_000, 32_000, 200):
        with contextlib.suppress(OSError):
            _CLAIMS.append(_bound(first, socket.SOCK_DGRAM))
            for port in range(first, first + 100):
                with contextlib.suppress(OSError):
                    _bound(port, socket.SOCK_STREAM).close()
                    yield port


def _bound(port, kind):
    with contextlib.ExitStack() as stack:
        made = stack.enter_context(socket.socket(type=kind))
        made.bind(("127.0.0.1", port))
        stack.pop_all()
    return made


_CLAIMS, _PORTS = [], _ports()


def free_port():
    """One that stays free, also while a server that had it is restarted."""
    return next(_PORTS)


def freeze(process):
    """SIGSTOP alone returns while some of its threads still run."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def unprivileged(program, folder):
    """The first words and Popen options for a program that refuses root. It gets the folder."""
    if os.getuid() != 0:
        return [], {}
    if subprocess.run(["test", "-x", program], user=_NOBODY).returncode:
        return ["unshare", "--user", f"--map-user={_NOBODY}"], {}  # Only root can reach it.
    for path in (folder, *folder.rglob("*")):
        os.chown(path, _NOBODY, -1, follow_symlinks=False)
    return [], {"user": _NOBODY}


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.ports = [free_port() for _ in range(3)]  # The later ones are for further clusters.
        self.addresses = [f"127.0.0.1:{port}" for port in self.ports]
        self.port, self.address = self.ports[0], self.addresses[0]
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

    async def server(self, *words):
        return await self.spawn("server", "--port", str(self.port), *words, until="Serving")

    async def dev(self, *words):
        ports = self.ports[: int(words[words.index("--clusters") + 1])]
        return await self.spawn("dev", *words, "--port", ",".join(map(str, ports)), until="ready.")

    async def worker(self, *words):
        return await self.spawn("worker", *words, until="Working")

    async def polling_worker(self, *words):
        """A worker whose first poll has reached the server, which its log does not tell."""
        worker = await self.worker(*words)
        task_list = re.search(r'"task_list":"(.*?)"', worker.log.read_text())[1]
        while "Last poll" not in self.run("tasklist", "describe", "--tl", task_list).stdout:
            assert worker.poll() is None, worker.log.read_text()
        return worker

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
