"""Apache Cassandra, from the jars that `make test-cassandra` fetches."""

import contextlib
import itertools
import json
import socket
import subprocess
import time

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable

from support import stores
from support.processes import free_port
from support.stores.local import TOOLS, program
from tenuto.env import Env
from tenuto.store import open_store

START_SECONDS = 180
USER = PASSWORD = "cassandra"  # The account that a new cluster has.

_OPENED = """java.base/java.io java.base/java.lang java.base/java.lang.reflect java.base/java.math
java.base/java.net java.base/java.nio java.base/java.util java.base/java.util.concurrent
java.base/java.util.concurrent.atomic java.base/jdk.internal.misc java.base/jdk.internal.ref
java.base/sun.nio.ch java.management/com.sun.jmx.remote.security java.rmi/sun.rmi.registry
java.rmi/sun.rmi.server java.sql/java.sql jdk.management/com.sun.management.internal"""
_PROPERTIES = """skip_wait_for_gossip_to_settle=0 ring_delay_ms=0 superuser_setup_delay_ms=0
auth_bcrypt_gensalt_log2_rounds=4"""
_LOGBACK = """<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%d %level %logger{0} %msg%n</pattern></encoder></appender>
<root level="INFO"><appender-ref ref="out"/></root></configuration>"""


class Node:
    """One server. JMX is off, since it is given no port."""

    def __init__(self, folder, address="127.0.0.1", ports=None, **settings):
        self.folder, self.address = folder, address
        self.port, gossip = ports or (free_port(), free_port())
        seeds = {"seeds": f"127.0.0.1:{gossip}"}
        defaults = {
            "cluster_name": "tests",
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": [seeds],
                }
            ],
            "listen_address": address,
            "rpc_address": address,
            "storage_port": gossip,
            "native_transport_port": self.port,
            "num_tokens": 1,
            "auto_bootstrap": False,
            "auto_snapshot": False,
            "commitlog_sync": "batch",
            **{f"{kind}_request_timeout": "20s" for kind in ("read", "range", "write")},
            "authenticator": "PasswordAuthenticator",
            "tombstone_failure_threshold": 1000,  # A hundredth of the usual, so tests can reach it.
        }
        folder.mkdir(exist_ok=True)
        (folder / "cassandra.yaml").write_text(json.dumps(defaults | settings))
        (folder / "logback.xml").write_text(_LOGBACK)
        self.log = folder / "log"

    def spawn(self):
        jars = TOOLS / "cassandra"
        assert jars.exists(), "Cassandra is not installed. Run `make test-cassandra`."
        (agent,) = jars.glob("jamm-*.jar")
        words = [
            program("java", "java17"),
            *("-Xmx1g", "-Xms1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENED.split()),
            *(f"-Dcassandra.{each}" for each in _PROPERTIES.split()),
            f"-javaagent:{agent}",
            f"-Dcassandra.config={(self.folder / 'cassandra.yaml').as_uri()}",
            f"-Dcassandra.storagedir={self.folder}",
            f"-Dlogback.configurationFile={self.folder / 'logback.xml'}",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dcassandra-foreground=yes",
            *("-cp", f"{jars}/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log)

    def wait(self, is_ready=None):
        deadline = time.monotonic() + START_SECONDS
        while not (is_ready or self._listens)():
            is_hopeful = self.process.poll() is None and time.monotonic() < deadline
            assert is_hopeful, self.log.read_text()[-5000:]
            time.sleep(0.1)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


class Server(Node):
    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self._numbers = itertools.count()
        self._shared = None
        self._blob_writes = 0
        self.cql = None
        """A session of the driver's own."""

    def log_in(self):
        """The first account appears a moment after the port does."""
        login = PlainTextAuthProvider(USER, PASSWORD)
        cluster = Cluster(
            [self.address], self.port, auth_provider=login, schema_metadata_enabled=False
        )
        with contextlib.suppress(NoHostAvailable):
            self.cql = cluster.connect()
            self.cql.default_timeout = 60
        return self.cql

    def url(self, keyspace, options="replication_factor=1&timeout=30"):
        return f"cassandra://{USER}:{PASSWORD}@{self.address}:{self.port}/{keyspace}?{options}"

    def fresh(self):
        return self.url(f"fresh{next(self._numbers)}")

    def emptied(self, of_tombstones=False):
        """A truncation is slow, so as a rule it is spared a table that shows no rows."""
        if self._shared is None:
            stores._wait(_set_up(self.url("shared")))
            query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = 'shared'"
            self._shared = [name for (name,) in self.cql.execute(query)]
        tables = [name for name in self._shared if name != "tenuto_registers"]
        if not of_tombstones:
            looks = {t: self.cql.execute_async(f"SELECT * FROM shared.{t} LIMIT 1") for t in tables}
            tables = [table for table, look in looks.items() if look.result().one()]
            tables += self._with_deleted_blobs()
        changes = [f"TRUNCATE shared.{t}" for t in tables]
        changes.append(
            "DELETE FROM shared.tenuto_registers"
            " WHERE name IN ('claims', 'domains', 'attribute kinds')"
        )
        for each in [self.cql.execute_async(change) for change in changes]:
            each.result()
        return self.url("shared")

    def _with_deleted_blobs(self):
        """Each test's clock begins at the same time, so their tombstones would hide its chunks."""
        query = (
            "SELECT count FROM system_views.local_write_latency"
            " WHERE keyspace_name = 'shared' AND table_name = 'blob_chunks'"
        )
        before, self._blob_writes = self._blob_writes, self.cql.execute(query).one()[0]
        return ["blob_chunks"] if self._blob_writes != before else []

    def restart(self):
        self.cql.cluster.shutdown()
        self.kill()
        self.start()

    def start(self):
        self.cql = None
        self.spawn()
        self.wait()
        self.wait(self.log_in)


async def _set_up(url):
    await (await open_store(url, Env())).close()


@contextlib.contextmanager
def running(folder, **settings):
    server = Server(folder, **settings)
    try:
        server.start()
        yield server
    finally:
        if server.cql:
            server.cql.cluster.shutdown()
        server.kill()
