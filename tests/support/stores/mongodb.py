"""A MongoDB replica set on loopback, which asks for a password."""

import contextlib
import itertools
import os
import shutil
import subprocess
import time
from pathlib import Path

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from support import stores
from support.processes import free_port
from tenuto.store.mongodb.records import COLLECTIONS

PASSWORD = "s3cret-of-mongo"
_TOOLS = Path(__file__).parents[3] / ".tools/mongodb/bin"


def until(condition, seconds=120):
    """A server that is starting also refuses commands, until it has read its signing keys."""
    end, trouble = time.monotonic() + seconds, None
    while True:
        try:
            if found := condition():
                return found
        except PyMongoError as error:
            trouble = error
        assert time.monotonic() < end, f"MongoDB did not get there in time. {trouble}"
        time.sleep(0.05)


class Mongod:
    def __init__(self, folder, *options):
        program = shutil.which("mongod", path=f"{os.environ['PATH']}{os.pathsep}{_TOOLS}")
        assert program, "These tests need mongod. `make test-mongodb` installs it."
        folder.mkdir()
        port = free_port()
        self.address, self._log = f"127.0.0.1:{port}", folder / "log"
        self._command = [program, "--dbpath", folder, "--port", str(port), "--bind_ip", "127.0.0.1"]
        self._command += ["--nounixsocket", "--wiredTigerCacheSizeGB", "2", *options]
        self._command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
        self._command += ["--setParameter", "enableTestCommands=1"]
        self.client = MongoClient(self.address, directConnection=True, timeoutMS=30_000)
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def hello(self):
        assert self.process.poll() is None, self._log.read_text()[-2000:]
        return self.client.admin.command("hello")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.client.close()
        self.kill()


def initiate(members, **config):
    for member in members:
        until(member.hello)
    listed = [{"_id": n, "host": member.address} for n, member in enumerate(members)]
    members[0].client.admin.command("replSetInitiate", {"_id": "rs", "members": listed, **config})
    return until(lambda: next((m for m in members if m.hello()["isWritablePrimary"]), None))


class Server:
    """Tenuto's user has only `readWrite`, as docs/mongodb.md advises."""

    def __init__(self, mongod):
        self.mongod, self._numbers, self._shared = mongod, itertools.count(), None
        initiate([mongod])
        mongod.client.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
        self.root = MongoClient(mongod.address, username="root", password=PASSWORD, w=1)

    def fresh(self):
        name = f"t{next(self._numbers)}"
        self.root[name].command("createUser", "tenuto", pwd=PASSWORD, roles=["readWrite"])
        return f"mongodb://tenuto:{PASSWORD}@{self.mongod.address}/{name}"

    def database(self, url):
        return self.root[url.rpartition("/")[2]]

    def emptied(self):
        if self._shared is None:
            self._shared = self.fresh()
            stores._wait(stores.Inline(self._shared)._store.close())
        db = self.database(self._shared)
        self.root.admin.command("killAllSessions", [{"user": "tenuto", "db": db.name}])
        for name in COLLECTIONS.keys() - {"tenuto", "shards"}:
            db[name].delete_many({})
        db.shards.update_many({}, {"$set": {"epoch": 0, "owner": ""}})
        return self._shared

    def restart(self):
        self.mongod.kill()
        self.mongod.start()
        until(lambda: self.mongod.hello()["isWritablePrimary"] and self.root.admin.command("ping"))


@contextlib.contextmanager
def running(folder):
    key = folder / "key"
    key.write_text("onlyfortests")
    key.chmod(0o600)
    options = ["--replSet", "rs", "--keyFile", key]
    options += ["--setParameter", "scramSHA256IterationCount=5000"]
    with contextlib.closing(Mongod(folder / "data", *options)) as mongod:
        server = Server(mongod)
        with server.root:
            yield server
