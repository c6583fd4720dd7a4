"""PostgreSQL with its stock durability, and a user that has a password and no special rights."""

import contextlib
import signal
import subprocess
import time

import asyncpg

from support import stores
from support.processes import unprivileged
from support.stores.local import PASSWORD, LocalServer, program

_CATALOG = """SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, collation_name,
        column_default, generation_expression) FROM information_schema.columns
        WHERE table_schema = 'public'
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION SELECT concat(relname, reloptions) FROM pg_class
        WHERE relnamespace = 'public'::regnamespace
    ORDER BY 1
"""
_ROWS_READ = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
"""


class Postgres(LocalServer):
    scheme = "postgresql"
    quoting = ""

    def __init__(self, folder):
        super().__init__(folder)
        server = program("postgres", "postgresql")
        as_other, user = unprivileged(server, folder)
        self.options = {"cwd": folder} | user
        create = [*as_other, program("initdb", "postgresql"), "-D", "data", "-U", "admin"]
        create += ["-E", "UTF8", "--locale=C", "--no-sync", "-A", "trust"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **self.options)
        rules = "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        self.command = [*as_other, server, "-D", "data", "-k", ""]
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

    def needs(self, version):
        if self.admin("SELECT current_setting('server_version_num')::int")[0][0] < version * 10_000:
            import pytest  # The benchmarks run without it.

            pytest.skip(f"The test needs PostgreSQL {version}.")

    def catalog(self, database):
        return self.admin(_CATALOG, database)

    def freeze_statistics(self, database, tables):
        for table in tables:
            self.admin(f"ALTER TABLE {table} SET (autovacuum_enabled = off)", database)
        self.admin("VACUUM ANALYZE", database)

    async def rows_read(self, store):
        """From tables and indexes, so far. A connection reports its own only now and then."""
        self.needs(15)
        for idle in store._pool._idle.values():
            for connection in idle:
                await connection.fetch("SELECT pg_stat_force_next_flush()")
                await connection.fetch("SELECT 1")
        return self.admin(_ROWS_READ, store._driver.url.database)[0][0]


@contextlib.contextmanager
def running(folder):
    server = Postgres(folder)
    try:
        server.start()
        quick = (
            "SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations'"
        )
        server.admin(f"BEGIN; {quick}; CREATE USER tenuto PASSWORD '{PASSWORD}'; COMMIT")
        yield server
    finally:
        if server.process and server.process.poll() is None:
            server.process.send_signal(signal.SIGQUIT)  # A kill would leave its shared memory.
            server.process.wait()
