"""This node's links to the others, and the way to a shard's owner."""

import asyncio
from collections.abc import Awaitable, Callable

from tenuto.cluster import calls
from tenuto.cluster.roster import Member
from tenuto.env import SECOND, Env, resolve
from tenuto.store.protocol import Claim
from tenuto.wire import link
from tenuto.wire.errors import ApiError, Moved, Unavailable, Unreachable
from tenuto.wire.link_client import Dial, LinkChannel
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller

TIMEOUT = 10 * SECOND
"""Of a node's own calls; also how long a call waits for its shard to have an owner."""

_PAUSE = SECOND // 4
_ASK_PAUSE = SECOND // 10
NOBODY = Caller(knows_completed=True, is_server=True)


async def send[Q, R](
    channel: LinkChannel, method: Method[Q, R], request: Q, timeout: int, caller: Caller
) -> R:
    """A call in an envelope. After `Unreachable`, it was never sent."""
    try:
        await channel.connect()
    except ApiError as error:  # Also from what has taken over the port of a node that died.
        raise Unreachable(str(error)) from None
    envelope = calls.Envelope(
        method.path,
        method.request.encode(request),
        caller.link,
        caller.knows_completed,
        caller.answers_on_decisions,
        caller.token,
        caller.is_server,
    )
    return method.response.parse(await channel.call(calls.ENVELOPE, envelope, timeout))


class Peers:
    def __init__(self, env: Env, dial: Dial, holds: Callable[[int], bool]) -> None:
        self.id = env.new_id()
        self.secret = env.random.randbytes(32)
        self.others: dict[str, LinkChannel] = {}
        self.claims: dict[int, Claim] = {}
        self.changes = 0
        self.ask_for_news: Callable[[], object] = lambda: None
        self.holds = holds
        self._env = env
        self._dial = dial
        self._waiting: dict[asyncio.Future[None], None] = {}
        self._asked = (0, 0)  # After which change news was last asked for, and when.

    def add(self, node: str, member: Member) -> None:
        self.others[node] = self._channel(member)

    async def is_me(self, me: Member) -> bool:
        """Whether the address that this node gives out leads to it, and not to another."""
        channel = self._channel(me)
        try:
            await channel.connect()
        except ApiError:
            return False
        finally:
            await channel.close()
        return True

    def _channel(self, member: Member) -> LinkChannel:
        def metadata(link_id: str) -> dict[str, str]:
            return {link.PEER_HEADER: calls.credential(member.secret, link_id, calls.VERSION)}

        return LinkChannel(member.address, self._env, self._dial, metadata)

    def owner(self, shard: int) -> str:
        """As far as this node knows."""
        return self.claims[shard].owner if self.claims else ""

    def changed(self) -> None:
        """Some shard has another owner or epoch."""
        self.changes += 1
        for future in self._waiting:
            resolve(future, None)

    async def news(self, since: int) -> None:
        """Wait a moment for a change after that one."""
        if self.changes == since:
            now = self._env.clock.now()
            if self._asked[0] != since or abs(now - self._asked[1]) >= _ASK_PAUSE:
                self._asked = (since, now)
                self.ask_for_news()
            self._waiting[future := asyncio.get_running_loop().create_future()] = None
            try:
                await self._env.wait(future, _PAUSE)
            finally:
                del self._waiting[future]

    async def call[Q, R](
        self,
        node: str,
        method: Method[Q, R],
        request: Q,
        timeout: int = TIMEOUT,
        caller: Caller = NOBODY,
    ) -> R:
        channel = self.others.get(node)
        if channel is None:
            raise Unreachable("No node serves it yet.")
        return await send(channel, method, request, timeout, caller)

    async def everywhere[Q, R](
        self, method: Method[Q, R], request: Q, timeout: int = TIMEOUT, *, insists: bool = False
    ) -> dict[str, R]:
        """The answers of those other nodes that give one in time. If it `insists`, it retries."""

        async def ask(node: str) -> None:
            while node in self.others:
                try:
                    answers[node] = await self.call(node, method, request, timeout)
                    return
                except ApiError:
                    if not insists:
                        return
                await self._env.sleep(_PAUSE)

        answers: dict[str, R] = {}
        await self._env.within(timeout, asyncio.gather(*map(ask, list(self.others))))
        return answers

    async def once[R, Q](
        self,
        shard: int,
        here: Callable[[], Awaitable[R]],
        method: Method[Q, R],
        request: Q,
        timeout: int = TIMEOUT,
        caller: Caller = NOBODY,
    ) -> R:
        """Make a call where the shard is believed to be. After `Moved`, it has had no effect."""
        if self.holds(shard):
            return await here()
        try:
            return await self.call(self.owner(shard), method, request, timeout, caller)
        except Unreachable as error:
            raise Moved(str(error)) from None

    async def at_owner[R, Q](
        self,
        shard: int,
        here: Callable[[int], Awaitable[R]],
        method: Method[Q, R],
        request: Q,
        timeout: int = TIMEOUT,
        caller: Caller = NOBODY,
    ) -> R:
        """Follow the shard until its owner answers. `here` gets the time that is left."""
        began, left, tries = self._env.clock.now(), timeout, TIMEOUT // _PAUSE
        while True:
            since = self.changes
            try:
                return await self.once(shard, lambda: here(left), method, request, left, caller)  # noqa: B023
            except Moved as error:
                await self.news(since)
                left = min(left, timeout - (self._env.clock.now() - began))
                if left < _PAUSE or (tries := tries - 1) <= 0:
                    raise Unavailable(f"The workflow is between nodes. {error}") from None
