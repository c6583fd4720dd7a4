"""What it takes to run a SQL server's own programs, also as root."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import time
import urllib.parse
from pathlib import Path

from support import stores
from support.processes import free_port, freeze
from tenuto.store.sql.rows import TABLES

TOOLS = Path(__file__).parents[3] / ".tools"
PASSWORD = "open sesame/é"

_TABLES = ("notes", "domains", "attribute_kinds", *(table.name for table in TABLES.values()))
_EMPTY = "UPDATE shards SET epoch = 0, owner = ''" + "".join(f"; DELETE FROM {t}" for t in _TABLES)


def program(name, tool):
    """The one that the Makefile installed, or else one on the PATH."""
    path = os.pathsep.join([str(TOOLS / tool / "bin"), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not installed. Run `make test-{tool}`."
    return found


def family(pid):
    """A process and its children."""
    found = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = (map(int, line.split()) for line in found.splitlines())
    return [pid, *(child for child, parent in pairs if parent == pid)]


class LocalServer:
    """A subclass has `scheme`, `command`, `options` for Popen, `admin` and `create`."""

    def __init__(self, folder):
        self.log = folder / "server.log"
        self.port, self.data = free_port(), folder / "data"
        self.process = None
        self._numbers, self._shared = itertools.count(), None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)
        give_up = time.monotonic() + 120
        while True:
            try:
                return self.admin("SELECT 1")
            except Exception:
                assert self.process.poll() is None, self.log.read_text()
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.05)

    def kill(self):
        if self.process and self.process.poll() is None:
            freeze(self.process)  # So that it starts no more children.
            for pid in family(self.process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def url(self, database):
        password = urllib.parse.quote(PASSWORD, safe="")
        return f"{self.scheme}://tenuto:{password}@127.0.0.1:{self.port}/{database}"

    def fresh(self):
        self.create(name := f"store{next(self._numbers)}")
        return self.url(name)

    def emptied(self):
        if self._shared is None:
            self._shared = self.fresh()
            stores._wait(stores.Inline(self._shared)._store.close())
        self.admin(_EMPTY, self._shared.rpartition("/")[2])
        return self._shared
