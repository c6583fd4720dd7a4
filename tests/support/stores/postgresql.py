"""PostgreSQL with its stock durability, and a user that has a password and no special rights."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import time
import urllib.parse

import asyncpg

from support import stores
from support.processes import free_port
from support.stores.local import PASSWORD, LocalServer, program
from tenuto.store.sql.rows import TABLES

_EMPTY = "UPDATE shards SET epoch = 0, owner = '';" + "".join(
    f"DELETE FROM {name};"
    for name in ("notes", "domains", "attribute_kinds", *(t.name for t in TABLES.values()))
)


class Postgres(LocalServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.data = free_port(), folder / "data"
        self.options = {"cwd": folder}
        if os.getuid() == 0:  # PostgreSQL will not run as root.
            self.options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        create = [program("initdb", "postgresql"), "-D", "data", "-U", "admin", "-E", "UTF8"]
        create += ["--locale=C", "--no-sync", "-A", "trust"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **self.options)
        rules = "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        self.command = [program("postgres", "postgresql"), "-D", "data", "-k", ""]
        self.command += ["-h", "127.0.0.1", "-p", str(self.port)]
        self._numbers, self._shared = itertools.count(), None

    def start(self):
        """The children of a server that was killed hold its memory for a moment."""
        for patience in reversed(range(100)):
            try:
                return super().start()
            except AssertionError:
                if not patience or "still in use" not in self.log.read_text()[-500:]:
                    raise
                time.sleep(0.1)

    def admin(self, script, database="postgres"):
        """Run statements as the superuser, and return the rows if it is one query."""

        async def run():
            db = await asyncpg.connect(
                host="127.0.0.1", port=self.port, user="admin", database=database, ssl=False
            )
            try:
                if script.startswith("SELECT"):
                    return [tuple(row) for row in await db.fetch(script)]
                await db.execute(script)
            finally:
                await db.close()

        return stores._wait(run())

    def url(self, database):
        password = urllib.parse.quote(PASSWORD, safe="")
        return f"postgresql://tenuto:{password}@127.0.0.1:{self.port}/{database}"

    def fresh(self):
        name = f"store{next(self._numbers)}"
        self.admin(f"CREATE DATABASE {name} OWNER tenuto")
        return self.url(name)

    def emptied(self):
        if self._shared is None:
            self._shared = self.fresh()
            stores._wait(stores.Inline(self._shared)._store.close())
        self.admin(_EMPTY, self._shared.rpartition("/")[2])
        return self._shared


@contextlib.contextmanager
def running(folder):
    server = Postgres(folder)
    try:
        server.start()
        server.admin(f"SET scram_iterations = 1; CREATE USER tenuto PASSWORD '{PASSWORD}'")
        yield server
    finally:
        if server.process and server.process.poll() is None:
            server.process.send_signal(signal.SIGQUIT)  # A kill would leave its shared memory.
            server.process.wait()
