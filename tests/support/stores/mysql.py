"""MySQL with its stock durability, and a user that has a password and no special rights."""

import contextlib
import os
import subprocess

import asyncmy

from support import stores
from support.stores.local import PASSWORD, LocalServer, program


class MySql(LocalServer):
    scheme = "mysql"
    quoting = "SET sql_mode = 'ANSI_QUOTES';"

    def __init__(self, folder):
        super().__init__(folder)
        self.options, self.socket = {"cwd": folder}, folder / "socket"
        # The X protocol would listen on every interface.
        common = [program("mysqld", "mysql"), "--no-defaults", f"--datadir={self.data}"]
        common += ["--user=root"] if os.getuid() == 0 else []
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        self.command = [*common, "--mysqlx=OFF", "--bind-address=127.0.0.1", f"--port={self.port}"]
        self.command += [f"--socket={self.socket}"]

    def admin(self, script, database=None):
        """Run statements as root, and return the rows of the first."""

        async def run():
            db = await asyncmy.connect(
                unix_socket=str(self.socket), user="root", database=database, autocommit=True
            )
            async with db, db.cursor() as cursor:
                await cursor.execute(script)
                return list(await cursor.fetchall())

        return stores._wait(run())

    def create(self, database):
        self.admin(f"CREATE DATABASE {database}; GRANT ALL ON {database}.* TO tenuto")

    def catalog(self, database):
        tables = self.admin("SHOW TABLES", database)
        return [self.admin(f"SHOW CREATE TABLE {table}", database) for (table,) in tables]

    def freeze_statistics(self, database, tables):
        for table in tables:
            self.admin(
                f"ALTER TABLE {table} STATS_AUTO_RECALC = 0; ANALYZE TABLE {table}", database
            )

    async def rows_read(self, store):
        return int(self.admin("SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'")[0][1])


@contextlib.contextmanager
def running(folder):
    server = MySql(folder)
    try:
        server.start()
        server.admin(f"CREATE USER tenuto IDENTIFIED BY '{PASSWORD}'")
        yield server
    finally:
        server.kill()
