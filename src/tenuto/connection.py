"""An address gives a client of a server; a store URL, a client of an engine in this process."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from tenuto.env import Env
from tenuto.sdk.client import Client
from tenuto.sdk.codec import Payloads
from tenuto.sdk.interceptors import Interceptor
from tenuto.sdk.retry import micros
from tenuto.wire import http2, methods, pb
from tenuto.wire.address import DEFAULT_ADDRESS, DEFAULT_HOST, split_address, split_addresses
from tenuto.wire.bearer import Bearer, Token
from tenuto.wire.credentials import Credentials
from tenuto.wire.following import FollowingChannel
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.methods import Channel
from tenuto.wire.tls import Tls

if TYPE_CHECKING:
    from tenuto.sdk.metrics import WorkerMetrics

log = logging.getLogger(__name__)


def _port(number: int) -> int:
    if type(number) is not int or not 0 <= number <= 65535:
        raise ValueError(f"`ui_port` must be a port number such as 8088, not {number!r}.")
    return number


def _link(
    stack: contextlib.AsyncExitStack,
    address: str,
    domain: str,
    token: Token | None,
    tls: Tls | bool | None,
    env: Env,
) -> Channel:
    named = Credentials.of_environment()
    token, tls = named.token() if token is None else token, named.tls() if tls is None else tls
    if not isinstance(tls, Tls | bool | None):
        raise ValueError(f"`tls` must be a tenuto.Tls or a bool, not {type(tls).__name__}.")
    dial = http2.dialer(Tls() if tls is True else tls or None)
    if bearer := Bearer(token, env) if token else None:
        stack.callback(bearer.close)
    link = (
        FollowingChannel(address, domain, env, dial, bearer)
        if len(split_addresses(address)) > 1
        else LinkChannel(address, env, dial, bearer=bearer)
    )
    stack.push_async_callback(link.close)
    return link


@contextlib.asynccontextmanager
async def connect(
    target: str | None = None,
    *,
    domain: str | None = None,
    token: Token | None = None,
    tls: Tls | bool | None = None,
    listen: str | None = None,
    ui_port: int | None = None,
    archive: str | None = None,
    wait: timedelta = timedelta(seconds=5),
    payloads: Payloads | None = None,
    interceptors: Sequence[Interceptor] = (),
    metrics: WorkerMetrics | None = None,
    env: Env | None = None,
) -> AsyncIterator[Client]:
    """A client, for the length of an `async with` block.

    `target` is a server's `host:port`, by default `TENUTO_ADDRESS` or 127.0.0.1:7833, which gets
    `wait` to come up. Or it is a store's URL, such as `sqlite:///shop.db`, and the engine runs in
    this process; with `listen="127.0.0.1:7833"` other processes can reach it too, and with
    `ui_port=8088` it serves the web UI on 127.0.0.1; `archive` is as for `tenuto server`. `domain`
    is by default `TENUTO_DOMAIN`, or else "default". `payloads` and `interceptors` also hold for
    the client's workers, which count what they do in `metrics`.

    `token` is a JWT, a `Path` to a file with one, or a function that gives one; the last two are
    asked again before it expires. `tls` is a `Tls`, or True to trust the system's authorities.
    By default both come from the environment, as the CLI's do.
    """
    target = target or os.environ.get("TENUTO_ADDRESS") or DEFAULT_ADDRESS
    domain = domain or os.environ.get("TENUTO_DOMAIN") or "default"
    env = env or Env()
    async with contextlib.AsyncExitStack() as stack:
        channel: Channel
        if "://" in target:
            if token or tls:
                raise ValueError("`token` and `tls` are for a server's address, not a store's URL.")
            from tenuto.engine.settings import Settings  # A remote client needs none of these.
            from tenuto.node.node import Listen, Ui, run_node

            where = Listen(*split_address(listen)) if listen else None
            ui = None if ui_port is None else Ui(Listen(DEFAULT_HOST, _port(ui_port)))
            archives = [archive] if archive else os.environ.get("TENUTO_ARCHIVE", "").split()
            settings = Settings(archives=tuple(archives))
            node = await stack.enter_async_context(run_node(target, env, where, settings, ui))
            if node.ui_url:
                log.info("The web UI is at %s", node.ui_url)
            channel, address = node.channel, node.address
        elif listen or archive or ui_port is not None:
            name = "listen" if listen else "archive" if archive else "ui_port"
            raise ValueError(f"`{name}` needs a store's URL, but {target!r} is a server's address.")
        else:
            channel, address = _link(stack, target, domain, token, tls, env), target
        client = Client(channel, domain, env, address, payloads, interceptors)
        client.metrics = metrics
        stack.push_async_callback(client.leases.close)
        request = pb.DescribeDomainRequest(name=domain)
        await client.call(methods.DESCRIBE_DOMAIN, request, patience=micros(wait))
        yield client
