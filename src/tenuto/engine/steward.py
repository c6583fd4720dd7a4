"""Keeps this node in its cluster: beats, reads who else does, and takes and gives up shards."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import msgspec

from tenuto.cluster import calls
from tenuto.cluster.peers import Peers
from tenuto.cluster.roster import BEAT, LEASE_BEATS, NOTES, Member, Roster, assign
from tenuto.engine.commits import Commits
from tenuto.engine.domains import Domains
from tenuto.engine.rounds import Rounds
from tenuto.env import SECOND, Alarm, Env
from tenuto.store.protocol import Store, StoreError
from tenuto.wire.address import BadAddress
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Empty

log = logging.getLogger(__name__)

_CUT_OFF_BEATS = LEASE_BEATS + 3  # Longer, so that a node that has stopped is simply dead.
_JOIN_BEATS = 3 * LEASE_BEATS
_DOMAIN_BEATS = 4
_OUT_OF_TOUCH = 4 * BEAT
_GREETING = BEAT // 10
_ANNOUNCING = 2 * SECOND  # By then a node has looked unasked.
_FAREWELL = 5 * SECOND
_decode = msgspec.msgpack.Decoder(Member).decode


@dataclass(slots=True)
class _Contact:
    heard_at: int  # Our beat at its last answer.
    is_known: bool = False  # Whether it has ever answered.
    is_mutual: bool = False  # Whether it has had an answer from us, too.
    trouble: str = "It does not answer."


class Steward:
    def __init__(
        self,
        store: Store,
        env: Env,
        peers: Peers,
        commits: Commits,
        domains: Domains,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
        on_change: Callable[[], None],
    ) -> None:
        self.roster = Roster()
        self._store = store
        self._env = env
        self._peers = peers
        self._commits = commits
        self._domains = domains
        self._spawn = spawn
        self._on_change = on_change
        self._me: Member | None = None
        self._beats = self._domains_at = 0
        self._contacts: dict[str, _Contact] = {}
        self._in_touch: Alarm | None = None
        self._writes = Rounds(self._write_note, spawn)
        self._looks = Rounds(self._look, spawn)
        self.look = self._looks.next
        peers.ask_for_news = self._looks.soon

    @property
    def is_serving(self) -> bool:
        return self._in_touch is not None and self._peers.id in self.roster.serving

    async def join(self, address: str, host: str) -> None:
        """Raises `BadAddress` if this node and those that serve cannot reach each other."""
        me = Member(address, host, self._peers.secret, self._env.clock.now())
        for name, data in (await self._store.notes(NOTES)).items():
            if ((old := _decode(data)).address, old.host) == (address, host) and (
                await self._peers.is_me(me)
            ):
                await self._store.put_note(name, None)  # We have its port, so it has ended.
        self._me = me
        await self._writes.next()
        await self.look()
        self._spawn(self._heart())
        while stranger := self._stranger(me):
            if self._beats > _JOIN_BEATS:
                raise BadAddress(
                    f"This node, at {address}, and the one at {self.roster.alive[stranger]} share "
                    f"a store but cannot talk. {self._contacts[stranger].trouble} Give each a "
                    "--host, or an --advertise address, at which the others reach it."
                )
            await self._env.sleep(_GREETING)
        await self._declare(me, is_ready=True)

    def _stranger(self, me: Member) -> str:
        """A node to get in touch with first: one that serves, or began to join before us."""
        for node, contact in self._contacts.items():
            member = self.roster.alive[node]
            is_earlier = (member.joined_at, node) < (me.joined_at, self._peers.id)
            if not contact.is_mutual and (
                node in self.roster.serving or (is_earlier and not member.is_ready)
            ):
                return node
        return ""

    async def leave(self) -> None:
        """Hand the shards over, if there is a node to take them."""
        if self._me is not None:
            await self._briefly(self._declare(self._me, is_ready=False))

    async def resign(self) -> None:
        """The last step, when nothing of this node runs any more."""
        if self._me is not None:
            await self._briefly(self._store.put_note(NOTES + self._peers.id, None))
        if self._in_touch:
            self._in_touch.cancel()
        await asyncio.gather(*(channel.close() for channel in self._peers.others.values()))

    async def _briefly(self, work: Coroutine[Any, Any, None]) -> None:
        """If it fails, our lease runs out instead."""
        with contextlib.suppress(StoreError):
            await self._env.within(_FAREWELL, work)

    async def _declare(self, me: Member, *, is_ready: bool) -> None:
        me.is_ready = is_ready
        await self._writes.next()
        await self.look()
        await self._announce()
        await self.look()

    def greeted(self, node: str) -> bool:
        """Whether we can reach a node that has reached us."""
        contact = self._contacts.get(node)
        if contact is None:
            self._looks.soon()
        return contact is not None and contact.is_known

    async def _heart(self) -> None:
        while True:
            await self._env.sleep(BEAT)
            with contextlib.suppress(StoreError):
                await self._writes.next()
                self._beats += 1
                self._looks.soon()

    async def _write_note(self) -> None:
        assert self._me is not None
        self._me.beat += 1
        self._me.cut_off = [n for n, c in self._contacts.items() if self._is_cut_off(c)]
        await self._store.put_note(NOTES + self._peers.id, msgspec.msgpack.encode(self._me))
        if self._in_touch:
            self._in_touch.cancel()
        self._in_touch = self._env.clock.call_later(_OUT_OF_TOUCH, self._lose_touch)

    def _lose_touch(self) -> None:
        self._in_touch = None
        log.error("The store does not take this node's heartbeats, so others may take its shards")

    def _is_cut_off(self, contact: _Contact) -> bool:
        return self._beats - contact.heard_at >= _CUT_OFF_BEATS

    async def _ping(self, node: str, contact: _Contact) -> None:
        while self._contacts.get(node) is contact:
            try:
                contact.is_mutual = await self._peers.call(node, calls.PING, self._peers.id, SECOND)
                contact.heard_at, contact.is_known = self._beats, True
                contact.trouble = "It cannot reach this one."
            except ApiError as error:
                contact.trouble = str(error)
            await self._env.sleep(BEAT if contact.is_mutual else _GREETING)

    async def _look(self) -> None:
        if self._me is None:
            return
        # A node writes its note before it claims, so in this order no owner is missed.
        beats, claims = self._beats, await self._store.claims()
        notes = await self._store.notes(NOTES)
        members = {name.removeprefix(NOTES): _decode(data) for name, data in notes.items()}
        before, dead = self.roster.serving, self.roster.read(members, beats, self._beats)
        if self.roster.serving != before:
            nodes = [members[node].address for node in self.roster.serving]
            log.info("The cluster has changed", extra={"nodes": nodes})
        self._keep_contacts()
        if claims != self._peers.claims:
            self._peers.claims = claims
            self._peers.changed()
        await self._move_shards()
        for node in dead:
            await self._store.put_note(NOTES + node, None)
        if beats - self._domains_at >= _DOMAIN_BEATS:  # In case word of a change did not arrive.
            await self._domains.load()
            self._domains_at = beats

    def _keep_contacts(self) -> None:
        peers, alive = self._peers, self.roster.alive
        for node, contact in list(self._contacts.items()):
            if node not in alive:
                del self._contacts[node]
                self._spawn(peers.others.pop(node).close())
            elif self._is_cut_off(contact):
                peers.others[node].hang_up()
        new = [node for node in alive if node not in self._contacts and node != peers.id]
        for node in new:
            peers.add(node, alive[node])
            self._contacts[node] = _Contact(self._beats)
            self._spawn(self._ping(node, self._contacts[node]))
        if new:
            self._on_change()

    async def _move_shards(self) -> None:
        peers, commits, serving = self._peers, self._commits, self.roster.serving
        claims, me = peers.claims, peers.id
        if not serving:  # The last to leave serves to its end.
            return
        wanted = assign(serving, self._store.shards)
        await commits.give_up(
            [s for s, epoch in commits.epochs.items() if wanted[s] != me or claims[s].epoch > epoch]
        )
        free = [shard for shard in claims if not commits.holds(shard)]
        if spare := {s: claims[s].epoch for s in free if wanted[s] != me == claims[s].owner}:
            await self._store.claim("", spare)
        if due := {
            shard: claims[shard].epoch
            for shard in free
            if wanted[shard] == me and claims[shard].owner not in peers.others
        }:
            won = await self._store.claim(me, due)
            await self._domains.load()  # Its runs may be of a domain that is new to us.
            commits.take(won)
        if spare or due:
            self._spawn(self._announce())

    async def _announce(self) -> None:
        await self._peers.everywhere(calls.LOOK, Empty(), _ANNOUNCING)
