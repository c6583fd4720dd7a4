"""Delivers the outboxes of runs.

A message leaves only once it is committed, goes in order with others to the same receiver, and is
tried until the receiver takes it or refuses it for good. One receiver never holds up another, and
nor does a node that is away.

Between nodes a letter can arrive after its sender has given up on it, and so after later ones. It
is therefore bound to the epoch that its receiver had before it was read, and within that epoch
the receiver refuses a stamp that is older than one it has seen from the same shard.
"""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Awaitable, Callable, Iterable
from typing import cast

from tenuto.cluster.calls import DELIVER, Delivery
from tenuto.cluster.peers import Peers
from tenuto.core import outbox
from tenuto.core.domains import Domain
from tenuto.core.letters import Forward, Letter
from tenuto.core.state import Receiver
from tenuto.core.workflow import Turn
from tenuto.engine.cache import Entry, Key
from tenuto.engine.commits import Commits
from tenuto.engine.domains import Domains
from tenuto.engine.replicas import Replicas
from tenuto.engine.runs import Runs, Target
from tenuto.store.protocol import StoreError, shard_of
from tenuto.wire.errors import ApiError, DeadlineExceeded, DomainNotActive, Moved, Unavailable
from tenuto.wire.values import attributes

log = logging.getLogger(__name__)

_AT_ONCE = 1024
_TO_ONE_RECEIVER = 32  # Senders that a full buffer holds must not take every slot.

_Route = tuple[str, Receiver]
"""A sending run's id, and whom it sends to."""


class Courier:
    def __init__(
        self, runs: Runs, domains: Domains, commits: Commits, peers: Peers | None, shards: int
    ) -> None:
        self.replicas: Replicas | None = None
        self._runs = runs
        self._domains = domains
        self._commits = commits
        self._peers = peers
        self._shards = shards
        self._given_up = 0
        self._stamps: dict[int, tuple[int, int]] = {}  # The latest from each shard.
        self._tasks: dict[_Route, asyncio.Task[None]] = {}
        self._posted: set[_Route] = set()  # Since their task last looked at the outbox.
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._slots_at = weakref.WeakValueDictionary[str, asyncio.Semaphore]()  # Each other node.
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
            slots, peers = self._slots, self._peers
            if peers and not peers.holds(shard := (await self._locate(sender, route[1]))[1]):
                slots = self._slots_at.setdefault(peers.owner(shard), asyncio.Semaphore(_AT_ONCE))
            async with share, slots:
                while route in self._posted:
                    self._posted.remove(route)
                    await self._drain(sender, route[1])
        except Exception as error:  # The sender's next wake-up posts the route again.
            if not (
                isinstance(error, StoreError) or (isinstance(error, ApiError) and error.retryable)
            ):
                log.exception("Cannot deliver a message", extra={"workflow_id": key[1]})
        finally:
            self._posted.discard(route)
            del self._tasks[route]

    async def _locate(self, sender: Target, receiver: Receiver) -> tuple[Domain | None, int]:
        domain = await self._domains.find(receiver[0]) if receiver[0] else sender.domain
        return domain, shard_of(domain.id if domain else "", receiver[1], self._shards)

    async def _drain(self, sender: Target, receiver: Receiver) -> None:
        runs, earlier_first = self._runs, True
        own_shard = shard_of(sender.domain.id, sender.workflow_id, self._shards)
        delivered: tuple[Letter, str | None] | None = None

        def advance(turn: Turn) -> tuple[Letter | None, tuple[int, int]]:
            if delivered:
                outbox.settle(turn, *delivered)
            stamp = (self._commits.epochs[own_shard], self._given_up)
            return outbox.send(turn, sender.run_id, receiver), stamp

        while True:
            domain, shard = await self._locate(sender, receiver)
            epoch, since = self._epoch(shard), self._peers.changes if self._peers else 0
            sender.is_fenced = False
            letter, stamp = await runs.update(sender, advance)
            if letter is None:
                return
            if letter.after and earlier_first:
                earlier_first = False
                await self._drain(Target(sender.domain, sender.workflow_id, letter.after), receiver)
            if letter.needs_event:
                event = await (await runs.reader(sender)).event(letter.message.event_id)
                letter.event = attributes(event)
            delivery = domain and Delivery(domain.id, letter, epoch, stamp)
            try:
                delivered = letter, await self._deliver(shard, delivery) if delivery else None
            except DomainNotActive as error:
                cluster, delivered = error.detail.active_cluster, None
                if not (self.replicas and domain) or cluster == domain.group.here:
                    return  # A graceful failover is under way.
                with contextlib.suppress(DomainNotActive):
                    delivered = letter, await self.replicas.deliver(cluster, domain, letter)
                if delivered is None:
                    return
            except Moved:
                delivered = None
                if self._peers:
                    await self._peers.news(since)

    def _epoch(self, shard: int) -> int:
        if shard in self._commits.epochs or self._peers is None:
            return self._commits.epochs.get(shard, 0)
        return self._peers.claims[shard].epoch

    async def _deliver(self, shard: int, delivery: Delivery) -> str | None:
        def here() -> Awaitable[str | None]:
            return self.receive(self._domains.with_id(delivery.domain_id), delivery)

        if self._peers is None:
            return await here()
        try:
            return await self._peers.once(shard, here, DELIVER, delivery)
        except (Unavailable, DeadlineExceeded) as error:
            self._given_up += not isinstance(error, Moved)
            raise

    async def receive(self, domain: Domain, delivery: Delivery) -> str | None:
        letter, stamp = delivery.letter, delivery.stamp
        origin = shard_of(letter.sender.domain_id, letter.sender.workflow_id, self._shards)

        def check(turn: Turn) -> None:
            latest = self._stamps[origin] = max(self._stamps.get(origin, stamp), stamp)
            epoch = self._commits.epochs[cast(Entry, turn.workflow).shard]
            if stamp < latest or epoch != delivery.epoch:
                raise Moved("The letter is out of date.")

        return await self.take(domain, letter, check)

    async def take(
        self, domain: Domain, letter: Letter, check: Callable[[Turn], None] | None = None
    ) -> str | None:
        """One from another cluster has no `check`: it may come late, but takes effect once."""

        def transition(turn: Turn) -> str | Forward | None:
            if check is not None:
                check(turn)
            return outbox.receive(turn, letter)

        attribute, message = None, letter.message
        if len(domain.sites) > 1:
            attribute = outbox.attribute(domain, letter)
            if self.replicas and outbox.is_for_a_run(letter):
                await self.replicas.look_for(domain, message.workflow_id, message.run_id)
        while True:
            receiver = Target(domain, letter.message.workflow_id, letter.run_id, letter.request_key)
            receiver.attribute = attribute
            taker = await self._runs.update(receiver, transition)
            if not isinstance(taker, Forward):
                return taker
            letter.run_id = taker.run_id
