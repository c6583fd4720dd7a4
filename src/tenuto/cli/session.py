"""A command's one connection to the server.

It lives on a thread of its own, so that commands are plain functions, and so that it stays alive
while a command waits at a prompt or behind a pager.
"""

import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from tenuto.wire.credentials import Credentials

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

    from tenuto.sdk.client import Client
    from tenuto.sdk.codec import Codec, Payloads
    from tenuto.wire import pb
    from tenuto.wire.link_client import LinkChannel
    from tenuto.wire.methods import Method


_BUSY_PAUSE = 0.25


@dataclass
class Session:
    """Nothing is opened before the first call. After that, any thread may call."""

    address: str
    domain: str
    timeout: int  # Of each call, in microseconds.
    app: str | None = None  # The module whose `tenuto.Payloads` applies.
    credentials: Credentials = field(default_factory=Credentials)

    @functools.cached_property
    def identity(self) -> str:
        import getpass
        import socket

        try:
            user = getpass.getuser()
        except KeyError, OSError:  # A container's user may have no name.
            user = "tenuto"
        return f"{user}@{socket.gethostname()}"

    def new_link(self) -> LinkChannel:
        """It dials at its first call."""
        from tenuto.env import Env
        from tenuto.wire import http2
        from tenuto.wire.bearer import Bearer
        from tenuto.wire.link_client import LinkChannel

        env, token, dial = Env(), self.credentials.token(), http2.dialer(self.credentials.tls())
        return LinkChannel(self.address, env, dial, bearer=Bearer(token, env) if token else None)

    def connect(
        self, address: str, domain: str, **settings: Any
    ) -> AbstractAsyncContextManager[Client]:
        """An SDK client with the command's credentials."""
        from tenuto.connection import connect

        if "://" not in address:
            settings |= {"token": self.credentials.token(), "tls": self.credentials.tls() or False}
        return connect(address, domain=domain, **settings)

    @functools.cached_property
    def channel(self) -> LinkChannel:
        return self.new_link()

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        import asyncio
        import threading

        loop = asyncio.new_event_loop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop):
                loop.run_forever()

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()
        return loop

    def close(self) -> None:
        if "_loop" in vars(self):
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        import asyncio

        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def send[Q, T](self, method: Method[Q, T], request: Q) -> T:
        """Only a call that the server turned away is repeated, as no other is always safe to."""
        import asyncio

        from tenuto.wire.errors import ServiceBusy

        deadline = self._loop.time() + self.timeout / 1e6
        while True:
            try:
                return await self.channel.call(method, request, self.timeout)
            except ServiceBusy:
                if self._loop.time() > deadline:
                    raise
            await asyncio.sleep(_BUSY_PAUSE)

    def finish[T](self, work: Coroutine[Any, Any, T]) -> T:
        """For work that makes its calls with `send`."""
        return self._submit(work).result()

    def call[Q, T](self, method: Method[Q, T], request: Q) -> T:
        return self._submit(self.send(method, request)).result()

    def wait_for[Q, T](self, method: Method[Q, T], request: Q, on_loss: Callable[[str], None]) -> T:
        """A call that is safe to repeat, and outlasts a restart of the server."""
        from tenuto.env import Env
        from tenuto.sdk.calls import persist
        from tenuto.wire.errors import ApiError

        try:
            return self.call(method, request)
        except ApiError as error:
            if not error.retryable:
                raise
            on_loss(str(error))
        again = persist(self.channel, Env(), method, request, None, self.timeout)
        return self._submit(again).result()

    def pages[T](self, method: Method[Any, T], request: Any) -> Iterator[T]:
        """The server reads each page while the caller handles the one before."""
        page: Any = self.call(method, request)
        while page.next_page_token:
            request.next_page_token = page.next_page_token
            following = self._submit(self.send(method, request))
            try:
                yield page
                page = following.result()
            finally:
                following.cancel()
        yield page

    def describe_domain(self, domain_id: str = "") -> pb.Domain:
        from tenuto.wire import methods, pb

        request = pb.DescribeDomainRequest(name=self.domain)
        if domain_id:
            request.id = domain_id.lower()
        return self.call(methods.DESCRIBE_DOMAIN, request).domain

    def run(self, workflow_id: str, run_id: str = "") -> dict[str, Any]:
        """The fields by which a request names a run."""
        execution = {"workflow_id": workflow_id, "run_id": run_id}
        return {"domain": self.domain, "workflow_execution": execution}

    @functools.cached_property
    def payloads(self) -> Payloads | None:
        from tenuto.cli import app

        if not self.app:
            return None
        if (found := app.payloads(app.load(self.app)[0])) is None:
            raise click.ClickException(f"The module {self.app} has no tenuto.Payloads for --app.")
        return found

    @functools.cached_property
    def _codec(self) -> Codec:
        from tenuto.env import Env
        from tenuto.sdk.claims import ServerBlobs
        from tenuto.sdk.client import make_codec
        from tenuto.sdk.codec import Payloads

        blobs = ServerBlobs(self.send, self.domain)
        settings = self.payloads or Payloads()
        try:
            return make_codec(settings, self.domain, blobs, Env())
        except ValueError as error:  # A missing extra, or a store's URL.
            raise click.ClickException(str(error)) from None

    def seal(self, request: Any) -> None:
        """Compress, encrypt and offload its payloads, as the application's own client would."""
        from tenuto.wire import limits

        if self.app or request.ByteSize() > limits.PAYLOAD_BYTES:
            self._submit(self._codec.seal(request)).result()

    def opened(self, data: bytes) -> bytes:
        """Raises `BlobError` or `PayloadError`."""
        if data[:1] >= b" " or not data:  # Each envelope begins with a byte that JSON cannot.
            return data
        return self._submit(self._codec.decode(data)).result()

    def reveal[T](self, message: T) -> T:
        """Decrypt its payloads in place, if there are keys. Offloaded ones are not fetched."""
        if self.app:
            from tenuto.sdk.payloads import PayloadError

            sealed: Any = message
            if not self._codec.may_be_offloaded(sealed.SerializeToString()):
                with contextlib.suppress(PayloadError):  # It is then shown as sealed.
                    self._submit(self._codec.open(sealed)).result()
        return message
