"""The driver, from asyncio. Every request is made at quorum, and ends in rows or a `StoreError`."""

import asyncio
import contextlib
import logging
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from typing import Any

import cassandra
from cassandra import policies
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.query import BatchStatement, BatchType, SimpleStatement, tuple_factory

from tenuto.env import Env, resolve
from tenuto.store.cassandra.options import PORT, Options
from tenuto.store.protocol import StoreError
from tenuto.store.urls import Url

Statement = tuple[str, Sequence[Any]]

_AT_ONCE = 16
_SCHEMA_SECONDS = 60
_SECOND_OPINION_SECONDS = 1
_UNKNOWN_TABLE = re.compile(
    r"does(n't| not) exist|unconfigured|Unknown CF|INCOMPATIBLE_SCHEMA|0x0003"
)

# It logs a traceback at each attempt to reconnect. Our own errors give the cause.
logging.getLogger("cassandra").setLevel(logging.CRITICAL)


class Contended(StoreError):
    """A conditional write lost its race or its coordinator. It may yet take effect."""


class UnknownTable(StoreError):
    """A node does not know a table or its keyspace. If that is new, it soon will."""


async def each[T](calls: Iterable[Awaitable[T]]) -> list[T]:
    """A few at a time, in order. After a failure no more begin, and those in flight end first."""
    results: dict[int, T] = {}
    failures: list[Exception] = []
    waiting = enumerate(calls)

    async def work() -> None:
        while not failures and (call := next(waiting, None)):
            try:
                results[call[0]] = await call[1]
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]


class _Connection(Cluster.connection_class):  # type: ignore[misc]
    """Queues a request behind a large one. The driver would fail it, and leak its stream id."""

    _socket_writable = property(lambda _: True, lambda *_: None)


def _cluster(url: Url, options: Options) -> Any:
    profile = ExecutionProfile(
        load_balancing_policy=policies.DCAwareRoundRobinPolicy(options.datacenter),
        consistency_level=cassandra.ConsistencyLevel.QUORUM,
        serial_consistency_level=cassandra.ConsistencyLevel.SERIAL,
        request_timeout=options.timeout,
        row_factory=tuple_factory,
        speculative_execution_policy=policies.ConstantSpeculativeExecutionPolicy(
            _SECOND_OPINION_SECONDS, 2
        ),
    )
    has_tls = options.tls or options.tls_ca
    return Cluster(
        [host for host, _ in url.hosts],
        url.hosts[0][1] or PORT,
        auth_provider=PlainTextAuthProvider(url.user, url.password) if url.user else None,
        ssl_context=ssl.create_default_context(cafile=options.tls_ca or None) if has_tls else None,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        connection_class=_Connection,
        sockopts=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        protocol_version=4,  # Version 5 has the driver checksum every frame in Python.
        reconnection_policy=policies.ConstantReconnectionPolicy(0.5, max_attempts=None),
        connect_timeout=options.timeout,
        control_connection_timeout=options.timeout,
        idle_heartbeat_interval=options.timeout,
        idle_heartbeat_timeout=options.timeout,
        schema_metadata_enabled=False,
        token_metadata_enabled=False,
        monitor_reporting_enabled=False,
    )


class Session:
    def __init__(self, url: Url, options: Options, env: Env) -> None:
        self.url, self.options, self.env = url, options, env
        self.large_reads = asyncio.Semaphore(_AT_ONCE)
        """Or a burst of them would fill the connection, and time out every other request."""

        self._cluster: Any = None
        self._session: Any = None
        self._prepared: dict[str, Any] = {}

    async def connect(self) -> None:
        def work() -> None:
            self._cluster = _cluster(self.url, self.options)
            self._session = self._cluster.connect(wait_for_all_pools=True)

        try:
            await self.env.threads.run(work)
        except Exception as error:
            await self.close()
            raise self._explain(error) from None

    async def close(self) -> None:
        if self._cluster is not None:
            await self.env.threads.run(self._cluster.shutdown)

    def hosts(self) -> list[Any]:
        """Those of the data centre that we talk to, up or down."""
        distance = self._cluster.profile_manager.distance
        known = self._cluster.metadata.all_hosts()
        near = {host.datacenter for host in known if distance(host) == policies.HostDistance.LOCAL}
        return [host for host in known if host.datacenter in near]

    async def once(self, text: str, *values: Any, host: Any = None) -> list[Any]:
        """A statement that is not worth preparing. Its values are marked by %s."""
        return (await self._send(SimpleStatement(text, fetch_size=None), values, host=host))[0]

    async def change_schema(self, text: str) -> None:
        """The driver then waits for the nodes to agree."""
        await self._send(SimpleStatement(text), timeout=_SCHEMA_SECONDS)

    async def await_schema(self) -> None:
        """For a change that another client made, and so was no change for us. Up to 10 s."""
        with contextlib.suppress(Exception):  # A node that lags shows itself later.
            await self.env.threads.run(self._cluster.control_connection.wait_for_schema_agreement)

    async def rows(self, text: str, *values: Any) -> list[Any]:
        """A read of a few rows, or a write that may be repeated. `$` stands for the keyspace."""
        return (await self._send((await self._prepare(text)).bind(values)))[0]

    async def pages(self, size: int, text: str, *values: Any) -> AsyncIterator[list[Any]]:
        bound, state = (await self._prepare(text)).bind(values), None
        bound.fetch_size = size
        while True:
            rows, state = await self._send(bound, paging_state=state)
            yield rows
            if state is None:
                return

    async def write(self, statements: Sequence[Statement]) -> None:
        """In one request. They may be repeated, and need not be atomic."""
        batch = BatchStatement(BatchType.UNLOGGED)
        batch.is_idempotent = True
        for text, values in statements:
            batch.add(await self._prepare(text), values)
        await self._send(batch)

    async def swap(self, text: str, *values: Any) -> bool:
        """A conditional write, which is sent once. Says whether its condition held."""
        bound = (await self._prepare(text)).bind(values)
        bound.is_idempotent, bound.retry_policy = False, policies.FallthroughRetryPolicy()
        return bool((await self._send(bound))[0][0][0])

    async def _prepare(self, text: str) -> Any:
        if text not in self._prepared:
            full = text.replace("$", f'"{self.url.database}".')
            try:
                prepared = await self.env.threads.run(lambda: self._session.prepare(full))
            except Exception as error:
                raise self._explain(error) from None
            prepared.is_idempotent, prepared.fetch_size = True, None
            self._prepared[text] = prepared
        return self._prepared[text]

    async def _send(self, *request: Any, **how: Any) -> tuple[list[Any], bytes | None]:
        loop = asyncio.get_running_loop()
        answered: asyncio.Future[None] = loop.create_future()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(resolve, answered, None)

        try:
            response = self._session.execute_async(*request, **how)
            response.add_callbacks(wake, wake)
            await answered
            result = response.result()
        except Exception as error:
            raise self._explain(error) from None
        # The response is in a cycle with its timer, and would hold the rows until a collection.
        rows = result.current_rows.copy()
        result.current_rows.clear()
        return rows, result.paging_state

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, NoHostAvailable) and error.errors:
            error = next(iter(error.errors.values()))
        kind, cause = StoreError, self.url.scrub(error)
        if isinstance(error, cassandra.AuthenticationFailed):
            remedy = "Check the user and the password in the URL."
        elif isinstance(error, cassandra.Unauthorized):
            remedy = "Grant the user that permission."
        elif isinstance(error, cassandra.Unavailable):
            cause = f"{error.alive_replicas} replicas are up, and {error.required_replicas} needed"
            remedy = "Start the nodes that are down."
        elif isinstance(error, cassandra.OperationTimedOut):
            cause = f"no answer in {self.options.timeout:g} s"
            remedy = "Check the cluster's health, and the network to it."
        elif isinstance(error, cassandra.Timeout | cassandra.connection.ConnectionException):
            kind, remedy = Contended, "Check the cluster's health and load."
        elif _UNKNOWN_TABLE.search(cause):
            kind, remedy = UnknownTable, "Check that the nodes agree: nodetool describecluster."
        elif isinstance(error, OSError | NoHostAvailable):
            remedy = "Check that it is running, and the hosts, port and options in the URL."
        else:
            remedy = "See Cassandra's log."
        return kind(f"Cassandra at {self.url} failed: {cause.rstrip('.')}. {remedy}")
