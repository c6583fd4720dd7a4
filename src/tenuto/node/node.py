"""One node: a store, the engine on it, and the ways in."""

import contextlib
import functools
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tenuto.api.service import Api, InProcessChannel, OnlyPeers
from tenuto.core.group import ALONE, Group
from tenuto.engine.engine import Engine
from tenuto.engine.settings import Settings
from tenuto.env import Clock, Env
from tenuto.metrics.config import Metrics
from tenuto.node.monitor import Monitor
from tenuto.replication import identity
from tenuto.replication.replicator import Replicator
from tenuto.store import folder_beside, open_store
from tenuto.store.protocol import Store
from tenuto.store.sqlite_file import ARCHIVE
from tenuto.system.host import System
from tenuto.wire import http2
from tenuto.wire.address import DEFAULT_HOST, TCHANNEL_OFFSET, BadAddress, split_address
from tenuto.wire.grpc_server import GrpcServer
from tenuto.wire.link_client import Dial
from tenuto.wire.service import Service
from tenuto.wire.tchannel.server import TChannelServer
from tenuto.wire.tls import ServerTls

if TYPE_CHECKING:
    from tenuto.node.dynamic.section import DynamicConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listen:
    host: str
    port: int
    insecure: bool = False
    advertise: str = ""
    """Where other nodes reach this one, if that is not where it listens."""

    tls: ServerTls | None = None

    def check(self, *, needs_tokens: bool = False) -> None:
        try:
            found = socket.getaddrinfo(self.host or None, self.port, flags=socket.AI_PASSIVE)
        except (OSError, UnicodeError) as error:
            raise BadAddress(f"Cannot listen on {self.host!r}: {error}.") from None
        local = all(ipaddress.ip_address(address[4][0]).is_loopback for address in found)
        if local or self.insecure:
            return
        if not (needs_tokens or (self.tls and self.tls.is_mutual)):
            raise BadAddress(
                f"Refusing to listen on {self.host!r}: other machines could reach it, and do "
                "anything. Use 127.0.0.1, configure `auth` or `tls.requireClientAuth`, or, on a "
                "network that you trust, give --insecure."
            )
        if not self.tls:
            log.warning(
                "Tokens reach %s in clear text. Configure `tls`, unless a proxy encrypts them.",
                self.at(self.port),
            )

    def at(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def advertised(self, address: str) -> str:
        host, port = split_address(address)
        if self.advertise:
            host, port = split_address(self.advertise, port)
        elif not self.host or self.host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        return replace(self, host=host).at(port)

    async def bind(self, listen: Callable[..., Awaitable[int]], what: str = "") -> str:
        """Gives the address, with the port that was chosen. `listen` must take `tls`."""
        if self.tls:
            listen = functools.partial(listen, tls=self.tls)
        try:
            return self.at(await listen(self.host, self.port))
        except OSError as error:
            raise BadAddress(
                f"Cannot listen on {self.at(self.port)}{what}: {error.strerror}. "
                "Stop what uses that port, or choose another."
            ) from None


@dataclass(frozen=True)
class Ui:
    listen: Listen
    may_move: bool = False
    """To a free port, if its own is taken."""

    hosts: Sequence[str] = ()
    """Further names by which browsers reach it."""


@dataclass(frozen=True)
class TChannel:
    port: int | None = None
    """By default 100 above gRPC's, and then the node does without it if that one is taken."""

    async def bind(self, server: TChannelServer, beside: Listen) -> str | None:
        usual = beside.port and beside.port + TCHANNEL_OFFSET
        port = usual if self.port is None else self.port
        try:
            if port > 65535:
                raise BadAddress(f"There is no port {port} for TChannel.")
            return await replace(beside, port=port).bind(server.listen, " for TChannel")
        except BadAddress as error:
            if self.port is not None:
                raise
            log.warning("%s This server serves gRPC alone.", error)
            return None


@dataclass(frozen=True)
class Network:
    dial: Dial = http2.dial
    server: Callable[[Service, Clock], GrpcServer] = GrpcServer


@dataclass(frozen=True)
class Node:
    engine: Engine
    channel: InProcessChannel
    address: str | None
    ui_url: str | None
    system: System
    monitor: Monitor
    tchannel_address: str | None = None


@contextlib.asynccontextmanager
async def run_node(
    store: str | Store,
    env: Env,
    listen: Listen | None = None,
    settings: Settings | None = None,
    ui: Ui | None = None,
    search_index: str | None = None,
    network: Network | None = None,
    group: Group = ALONE,
    dynamic: DynamicConfig | None = None,
    tchannel: TChannel | None = None,
    metrics: Metrics | None = None,
) -> AsyncIterator[Node]:
    """Serve for the length of the block. A store given by its URL is opened and closed here."""
    network = network or Network()
    for each in filter(None, (listen, ui.listen if ui else None)):
        each.check(needs_tokens=bool(settings and settings.auth))
    near = far = network.dial
    if listen and listen.tls:
        files = listen.tls.files
        near, far = http2.dialer(files), http2.dialer(replace(files, server_name=None))
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(store, str):
            settings = settings or Settings()
            archives = (*settings.archives, *folder_beside(store, ARCHIVE))
            settings = replace(settings, archives=archives)
            store = await open_store(store, env, search_index)
            stack.push_async_callback(store.close)
        engine = Engine(store, env, settings, near, group)
        monitor = Monitor(engine, metrics or Metrics())
        await stack.enter_async_context(monitor.reporting())
        replicator = Replicator(engine, far) if group.others else None
        if replicator:
            stack.push_async_callback(replicator.remotes.close)
        stack.push_async_callback(engine.stop)
        await identity.check(store, group)
        if replicator:
            await replicator.greet()
        watcher = None
        if dynamic and (dynamic.file or dynamic.unleash):
            from tenuto.node.dynamic.watching import Watcher

            watcher = Watcher(engine, dynamic)
            await stack.enter_async_context(watcher.loaded())
        await engine.start()
        if watcher:
            engine.spawn(watcher.run())
        if replicator:
            replicator.start()
        channel, address = InProcessChannel(engine), None
        if listen or engine.steward:
            server = network.server(Api(engine) if listen else OnlyPeers(engine), env.clock)
            where = listen or Listen(DEFAULT_HOST, 0)
            address = await where.bind(server.listen)
            stack.push_async_callback(server.close)
        web = await stack.enter_async_context(contextlib.AsyncExitStack())
        thrift = TChannelServer(Api(engine), env.clock)
        stack.push_async_callback(thrift.close)
        stack.callback(engine.parking.close)  # Before that, so that parked calls get their answers.
        if engine.steward and address:
            stack.push_async_callback(engine.steward.leave)
            await engine.steward.join(where.advertised(address), socket.gethostname())
        else:
            engine.spawn(engine.revoke(channel.succeeds))
        system = System(engine, channel)
        stack.push_async_callback(system.stop)
        system.start()
        api = Api(engine) if listen else None
        ui_url = (
            await web.enter_async_context(_serve_ui(ui, channel, env, api, monitor)) if ui else None
        )
        # Last, so that a port which was given to the UI stays the UI's.
        tchannel_address = await tchannel.bind(thrift, listen) if listen and tchannel else None
        stack.enter_context(monitor.health.serving())
        address = address if listen else None
        yield Node(engine, channel, address, ui_url, system, monitor, tchannel_address)


@contextlib.asynccontextmanager
async def _serve_ui(
    ui: Ui, channel: InProcessChannel, env: Env, api: Api | None, monitor: Monitor
) -> AsyncIterator[str]:
    from tenuto.web.server import WebServer  # An embedded engine seldom needs it.

    names = (split_address(host)[0] for host in ui.hosts)
    scheme = "https" if ui.listen.tls else "http"
    server = WebServer(channel, env, [ui.listen.host, *names], api, monitor)
    try:
        address = await ui.listen.bind(server.listen, " for the web UI")
    except BadAddress:
        if not ui.may_move:
            raise
        address = await replace(ui.listen, port=0).bind(server.listen, " for the web UI")
        log.warning(
            "Port %d is taken, so the web UI is at %s://%s", ui.listen.port, scheme, address
        )
    try:
        yield f"{scheme}://{address}"
    finally:
        await server.close()
