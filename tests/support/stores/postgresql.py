"""PostgreSQL with its stock durability, and a user that has a password and no special rights."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import asyncpg

from support import stores
from support.stores.local import PASSWORD, LocalServer, program


class Postgres(LocalServer):
    scheme = "postgresql"

    def __init__(self, folder):
        super().__init__(folder)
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

    def create(self, database):
        self.admin(f"CREATE DATABASE {database} OWNER tenuto")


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
