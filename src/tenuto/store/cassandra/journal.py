"""Makes a commit atomic and fenced, with one lightweight transaction however many shards it has.

Each open store is a *writer* with one row, its journal. A commit writes all its mutations there, on
condition that the row still has the writer's *generation*, and then applies them to their tables.
The next commit replaces the entry only once it is applied.

To *seize* a journal is to give it a new generation, and then apply what it holds. After that, no
commit that was in flight can land. A claim changes the claims first, and then seizes the journals
of the earlier owners. A writer commits only under a generation that it set itself, and only for
shards that it saw as its own after setting it. So it learns of a claim before it commits again.

A writer's timestamps only grow, and begin above all that earlier owners used, whatever the clocks
say. So what a deposed writer applies late is either in place already, or loses.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from tenuto.store.cassandra import claims, mutations, records
from tenuto.store.cassandra.claims import Claims
from tenuto.store.cassandra.mutations import Mutation, key
from tenuto.store.cassandra.registers import insist, lost_race
from tenuto.store.cassandra.session import Contended, Session
from tenuto.store.protocol import Batch, Outcome, StoreError
from tenuto.wire.limits import KIB, MIB

_INLINE_BYTES = 256 * KIB  # Paxos writes a value three times.
_PIECE_BYTES = 1 * MIB
_FOR_EVER = 2**63 - 1

_GENERATION = "SELECT generation FROM $journals WHERE writer = ?"
_ENTRY = "SELECT entry FROM $journals WHERE writer = ?"
_RENEW = "UPDATE $journals SET generation = ? WHERE writer = ? IF generation = ?"
_APPEND = "UPDATE $journals SET entry = ? WHERE writer = ? IF generation = ?"
_RETIRE = "DELETE FROM $journals WHERE writer = ? IF generation = ?"

Planner = Callable[[Sequence[Batch], int], Awaitable[list[list[Mutation] | None]]]
"""Gives each batch's mutations at a timestamp, or None for one that is refused."""


class Section(NamedTuple):
    shard: int
    epoch: int
    mutations: list[Mutation]


class Entry(msgspec.Struct, array_like=True):
    stamp: int = 0
    generation: int = 0
    pieces: int = 0  # How many hold the body, if it is too large to be here.
    body: bytes = b""


_encode = msgspec.msgpack.encode
_decode_sections = msgspec.msgpack.Decoder(list[Section]).decode


class Journal:
    def __init__(self, session: Session, shards: int) -> None:
        self._session, self._shards = session, shards
        self.writer = self._new_id()
        self._turn = asyncio.Lock()
        self._generation: int | None = None  # None until we have seized our own journal.
        self._epochs: dict[int, int] = {}  # Of the shards that were ours in that generation.
        self._stamp = 0
        self._applied = 0  # The stamp of our latest entry that is known to be applied.

    def _new_id(self) -> int:
        return self._session.env.random.randrange(1, 2**63)

    async def claim(self, owner: str, seen: Mapping[int, int]) -> dict[int, int]:
        won: dict[int, int] = {}
        taken: dict[int, claims.Shard] = {}

        def take(table: Claims) -> None:
            won.clear()
            for number, epoch in seen.items():
                shard = table.shards[number]
                if shard.epoch == epoch:
                    shard = claims.Shard(epoch + 1, owner, self.writer, shard.tenures())
                    table.shards[number] = taken[number] = shard
                if shard == taken.get(number):
                    won[number] = shard.epoch

        def settle(table: Claims) -> None:
            table.floor = max(table.floor, self._stamp)
            for number in won:
                if table.shards[number] == taken[number]:
                    table.shards[number].unsettled = []

        async with self._turn:
            self._generation = None
            await claims.change(self._session, self._shards, take)
            if not won:
                return {}
            others = {w for number in won for w, _ in taken[number].unsettled} - {self.writer}
            seized = {writer: (await self._seize(writer))[0] for writer in others}
            generation = (await self._seize(self.writer))[0]
            table = await claims.change(self._session, self._shards, settle)
            self._resume(generation, table)
        # A writer that claims again first renews its generation, so this cannot take a live entry.
        for writer in others - {w for shard in table.shards for w, _ in shard.tenures()}:
            with contextlib.suppress(StoreError):
                await self._session.swap(_RETIRE, writer, seized[writer])
        return won

    async def commit(self, batches: Sequence[Batch], plan: Planner) -> list[Outcome]:
        async with self._turn:
            try:
                return await insist(self._session, lambda: self._attempt(batches, plan))
            except BaseException:
                self._generation = None  # The entry may land yet, or be applied only in part.
                raise

    async def _attempt(self, batches: Sequence[Batch], plan: Planner) -> list[Outcome]:
        """Raises `Contended` only if nothing was committed."""
        if self._generation is None:
            await self._recover()
        owned = [i for i, b in enumerate(batches) if self._epochs.get(b.shard) == b.epoch]
        stamp = self._stamp = max(self._stamp + 1, self._session.env.clock.now())
        outcomes, sections = [Outcome.FENCED] * len(batches), []
        planned = await plan([batches[index] for index in owned], stamp)
        for index, rows in zip(owned, planned, strict=True):
            outcomes[index] = Outcome.REFUSED if rows is None else Outcome.COMMITTED
            if rows:
                sections.append(Section(batches[index].shard, batches[index].epoch, rows))
        if sections:
            is_done = await self._append(sections, stamp)
        else:  # A claim that has returned has changed the generation at a quorum.
            is_done = await self._session.rows(_GENERATION, self.writer) == [(self._generation,)]
            self._generation = self._generation if is_done else None
        if not is_done:
            raise lost_race(self._session)
        return outcomes

    async def _append(self, sections: list[Section], stamp: int) -> bool:
        session, body = self._session, _encode(sections)
        entry = Entry(stamp, self._generation or 0, 0, body)
        if len(body) > _INLINE_BYTES:
            starts, id = range(0, len(body), _PIECE_BYTES), key(entry.generation)
            entry.pieces, entry.body = len(starts), b""
            pieces = (
                records.put("pieces", id, f"{stamp}/{n}", body[at : at + _PIECE_BYTES], stamp)
                for n, at in enumerate(starts)
            )
            self._generation = None  # If this fails, a seizure clears what it left.
            await mutations.apply(session, pieces)
            self._generation = entry.generation
        try:
            return await self._land(entry, sections)
        except Contended as error:  # It may have landed, so it must not be tried again.
            raise StoreError(str(error)) from None

    async def _land(self, entry: Entry, sections: list[Section]) -> bool:
        session, doubt = self._session, None
        try:
            has_landed = await session.swap(_APPEND, _encode(entry), self.writer, entry.generation)
        except Contended as error:  # Most likely with a claim.
            has_landed, doubt = False, error
        if has_landed:
            await insist(session, lambda: self._apply(self.writer, entry, sections))
            return True
        found = await self._recover()  # This settles it, and applies it if it did land.
        if found is None and doubt is not None:
            raise doubt  # The journal was retired.
        return found is not None and found.stamp == entry.stamp

    async def _recover(self) -> Entry | None:
        generation, entry, table = await self._seize(self.writer)
        self._resume(generation, table)
        return entry

    def _resume(self, generation: int, table: Claims) -> None:
        self._generation, self._stamp = generation, max(self._stamp, table.floor)
        self._epochs = {
            number: shard.epoch
            for number, shard in enumerate(table.shards)
            if shard.writer == self.writer and not shard.unsettled
        }

    async def _seize(self, writer: int) -> tuple[int, Entry | None, Claims]:
        """The new generation, the entry, and the claims as they were afterwards."""
        session, ended = self._session, set[int]()

        async def renew() -> int:
            rows, new = await session.rows(_GENERATION, writer), self._new_id()
            old = rows[0][0] if rows else None
            ended.update([old] if old else [])
            if not await session.swap(_RENEW, new, writer, old):
                raise lost_race(session)
            return new

        generation = await insist(session, renew)
        rows = await session.rows(_ENTRY, writer)
        entry = msgspec.msgpack.decode(rows[0][0], type=Entry) if rows and rows[0][0] else None
        table = await claims.read(session, self._shards)
        if entry is not None and not (writer == self.writer and entry.stamp == self._applied):
            self._stamp = max(self._stamp, entry.stamp)
            # A settled section is applied, and may be older than the tombstones that undid it.
            unsettled = [
                section
                for section in await self._sections(entry)
                if (writer, section.epoch) in table.shards[section.shard].tenures()
            ]
            await self._apply(writer, entry, unsettled)
        await mutations.apply(session, [records.drop("pieces", key(g), _FOR_EVER) for g in ended])
        return generation, entry, table

    async def _sections(self, entry: Entry) -> list[Section]:
        if not entry.pieces:
            return _decode_sections(entry.body)
        found = await records.partition(self._session, "pieces", key(entry.generation))
        names = [f"{entry.stamp}/{n}" for n in range(entry.pieces)]
        if not all(name in found for name in names):
            return []  # Pieces are dropped only once they are applied.
        return _decode_sections(b"".join(found[name] for name in names))

    async def _apply(self, writer: int, entry: Entry, sections: list[Section]) -> None:
        await mutations.apply(self._session, (row for each in sections for row in each.mutations))
        if entry.pieces:
            spent = records.drop("pieces", key(entry.generation), entry.stamp)
            await mutations.apply(self._session, [spent])
        if writer == self.writer:
            self._applied = entry.stamp
