"""Delivers the outboxes of runs.

A message leaves only once it is committed, goes in order with others to the same receiver, and is
tried until the receiver takes it or refuses it for good. One receiver never holds up another.
"""

import asyncio
import logging
import weakref
from collections.abc import Iterable

from tenuto.core import outbox
from tenuto.core.letters import Forward, Letter
from tenuto.core.state import Receiver
from tenuto.engine.cache import Key
from tenuto.engine.domains import Domains
from tenuto.engine.runs import Runs, Target
from tenuto.wire.errors import ApiError, NotFound
from tenuto.wire.values import attributes

log = logging.getLogger(__name__)

_AT_ONCE = 1024
_TO_ONE_RECEIVER = 32  # Senders that a full buffer holds must not take every slot.

_Route = tuple[str, Receiver]
"""A sending run's id, and whom it sends to."""


class Courier:
    def __init__(self, runs: Runs, domains: Domains) -> None:
        self._runs = runs
        self._domains = domains
        self._tasks: dict[_Route, asyncio.Task[None]] = {}
        self._posted: set[_Route] = set()  # Since their task last looked at the outbox.
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._shares = weakref.WeakValueDictionary[Receiver, asyncio.Semaphore]()
        self._stopped = False

    def post(self, key: Key, run_id: str, receivers: Iterable[Receiver]) -> None:
        """Send what a run has for these receivers."""
        for receiver in receivers:
            route = (run_id, receiver)
            self._posted.add(route)
            if route not in self._tasks and not self._stopped:
                self._tasks[route] = asyncio.create_task(self._work(key, route))

    async def stop(self) -> None:
        self._stopped = True
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _work(self, key: Key, route: _Route) -> None:
        try:
            sender = Target(self._domains.with_id(key[0]), key[1], route[0])
            share = self._shares.setdefault(route[1], asyncio.Semaphore(_TO_ONE_RECEIVER))
            async with share, self._slots:
                while route in self._posted:
                    self._posted.remove(route)
                    await self._drain(sender, route[1])
        except Exception as error:  # The sender's next wake-up posts the route again.
            if not (isinstance(error, ApiError) and error.retryable):
                log.exception("Cannot deliver a message", extra={"workflow_id": key[1]})
        finally:
            self._posted.discard(route)
            del self._tasks[route]

    async def _drain(self, sender: Target, receiver: Receiver) -> None:
        runs, earlier_first = self._runs, True
        while letter := await runs.update(sender, outbox.send, sender.run_id, receiver):
            if letter.after and earlier_first:
                earlier_first = False
                await self._drain(Target(sender.domain, sender.workflow_id, letter.after), receiver)
            if letter.needs_event:
                event = await (await runs.reader(sender)).event(letter.message.event_id)
                letter.event = attributes(event)
            await runs.update(sender, outbox.settle, letter, await self._deliver(letter))

    async def _deliver(self, letter: Letter) -> str | None:
        name, domains = letter.message.domain, self._domains
        while True:
            try:
                domain = domains.named(name) if name else domains.with_id(letter.sender.domain_id)
            except NotFound:
                return None
            receiver = Target(domain, letter.message.workflow_id, letter.run_id, letter.request_key)
            taker = await self._runs.update(receiver, outbox.receive, letter)
            if not isinstance(taker, Forward):
                return taker
            letter.run_id = taker.run_id
