"""One node: a store, the engine on it, and the ways in."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

from tenuto.api.service import Api, InProcessChannel
from tenuto.engine.engine import Engine
from tenuto.engine.settings import Settings
from tenuto.env import Env
from tenuto.store import open_store
from tenuto.store.protocol import Store
from tenuto.wire.address import BadAddress
from tenuto.wire.grpc_server import GrpcServer


@dataclass(frozen=True)
class Listen:
    host: str
    port: int
    insecure: bool = False

    def check(self) -> None:
        try:
            found = socket.getaddrinfo(self.host or None, self.port, flags=socket.AI_PASSIVE)
        except (OSError, UnicodeError) as error:
            raise BadAddress(f"Cannot listen on {self.host!r}: {error}.") from None
        local = all(ipaddress.ip_address(address[4][0]).is_loopback for address in found)
        if not local and not self.insecure:
            raise BadAddress(
                f"Refusing to listen on {self.host!r}: other machines could reach it, and there "
                "is no authentication. Use 127.0.0.1 or, on a network that you trust, "
                "`tenuto server --insecure`."
            )


@dataclass(frozen=True)
class Node:
    engine: Engine
    channel: InProcessChannel
    address: str | None


@contextlib.asynccontextmanager
async def run_node(
    store: str | Store, env: Env, listen: Listen | None = None, settings: Settings | None = None
) -> AsyncIterator[Node]:
    """Serve for the length of the block. A store given by its URL is opened and closed here."""
    if listen:
        listen.check()
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(store, str):
            store = await open_store(store, env)
            stack.push_async_callback(store.close)
        engine = Engine(store, env, settings)
        stack.push_async_callback(engine.stop)
        await engine.start()
        channel, address = InProcessChannel(engine), None
        engine.spawn(engine.revoke(channel.succeeds))
        if listen:
            server = GrpcServer(Api(engine), env.clock)
            try:
                port = await server.listen(listen.host, listen.port)
            except OSError as error:
                raise BadAddress(
                    f"Cannot listen on {listen.host}:{listen.port}: {error.strerror}. "
                    "Stop what uses that port, or choose another."
                ) from None
            address = f"[{listen.host}]:{port}" if ":" in listen.host else f"{listen.host}:{port}"
            stack.push_async_callback(server.close)
        stack.callback(engine.parking.close)  # First, so that parked calls get their answers.
        yield Node(engine, channel, address)
