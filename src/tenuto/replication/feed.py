"""Streams the changes of this node's shards to one other cluster.

The rows of the log that are left are the cursor: one is taken out only when the other cluster has
acknowledged the stamp that its workflow id has at that moment. Deltas are kept only in memory, and
only while they flow. Without them a notice is sent, and the receiver asks for what it lacks.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field

from tenuto.core.domains import Domain
from tenuto.core.state import Era
from tenuto.engine.cache import Key
from tenuto.engine.engine import Engine
from tenuto.env import SECOND, resolve
from tenuto.replication import calls
from tenuto.replication.calls import Delta, Shipment
from tenuto.replication.catalog import Sync
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import Chunk, Dequeue, PutPart, Queued, StoreError
from tenuto.wire import limits
from tenuto.wire.errors import ApiError, Moved, Unreachable
from tenuto.wire.replication import FeedInfo

log = logging.getLogger(__name__)

EXTRA = 1
"""The item id of a row that names a run beside the timeline."""

_TRACKED = 10_000  # Workflow ids. Further ones wait in the store.
_DELTA_BYTES = 32 * limits.MIB
_DELTAS = 256  # Of one workflow id. Beyond that its state is cheaper than its steps.
_AT_ONCE = 256
_TICK = SECOND
_HEARTBEAT = 10 * SECOND
_RELAY_AFTER = 2 * SECOND
_RETRY = SECOND // 4
_START = (0, "")


@dataclass(slots=True, eq=False)
class _Owed:
    since: int = 0  # When the oldest change that is not acknowledged was made; zero for none.
    deltas: list[Delta] = field(default_factory=list)
    size: int = 0
    needs_notice: bool = False
    relay_at: int = 0
    rows: dict[int, Queued] = field(default_factory=dict)  # By position, like the next.
    paid: dict[int, Queued] = field(default_factory=dict)
    stamp: Era | None = None  # The latest that was acknowledged.
    is_flying: bool = False


def _size(delta: Delta) -> int:
    return sum(len(row.data) if isinstance(row, Chunk | PutPart) else 512 for _, row in delta.rows)


class Feed:
    def __init__(self, engine: Engine, remotes: Remotes, name: str) -> None:
        self.name = name
        self.queue = f" replica/{name}"  # A task list's begins with a domain id.
        self.sync = Sync(engine, remotes, name)
        self._engine = engine
        self._remotes = remotes
        self._page = engine.settings.backlog_page
        self._owed: dict[Key, _Owed] = {}
        self._ready: dict[Key, _Owed] = {}
        self._bytes = self._flying = 0
        self._cursor: tuple[int, str] | None = _START  # Of the pass that is reading the log.
        self._is_stale = False  # Another pass has to follow.
        self._alarm: asyncio.Future[None] | None = None
        self._trouble = ""

    def add(self, key: Key, row: Queued | None, delta: Delta | None, *, is_urgent: bool) -> None:
        """A change has been committed."""
        if key not in self._owed and len(self._owed) >= _TRACKED:
            self.read_again()
            return
        if not self._owed:
            self.wake()
        owed, now = self._owed.setdefault(key, _Owed()), self._engine.env.clock.now()
        if row is not None:
            owed.rows[row.position] = row
        if not is_urgent:
            owed.relay_at = owed.relay_at or now + _RELAY_AFTER
            return
        has_room = self._bytes < _DELTA_BYTES and len(owed.deltas) < _DELTAS
        if delta is None or owed.needs_notice or self.sync.trouble or not has_room:
            self._give_up_deltas(owed)
        else:
            owed.deltas.append(delta)
            owed.size += (size := _size(delta))
            self._bytes += size
        self._queue(key, owed, now)

    def _give_up_deltas(self, owed: _Owed) -> None:
        self._bytes -= owed.size
        owed.deltas, owed.size, owed.needs_notice = [], 0, True

    def _queue(self, key: Key, owed: _Owed, since: int) -> None:
        owed.since = min(owed.since or since, since)
        if not owed.is_flying:
            self._ready[key] = owed
            self._kick()

    def _notify(self, key: Key, owed: _Owed, since: int) -> None:
        self._give_up_deltas(owed)
        self._queue(key, owed, since)

    def doubt(self, key: Key) -> None:
        """A change may have been committed that we are not told of."""
        if owed := self._owed.get(key):
            self._notify(key, owed, self._engine.env.clock.now())

    def read_again(self) -> None:
        """The log may have rows that are not in memory."""
        if not self._is_stale:
            self._is_stale = True
            self.wake()

    def wake(self) -> None:
        if self._alarm is not None:
            resolve(self._alarm, None)

    def _kick(self) -> None:
        while self._ready and self._flying < _AT_ONCE and self.sync.is_done:
            owed = self._ready.pop(key := next(iter(self._ready)))
            owed.is_flying = True
            self._flying += 1
            self._engine.spawn(self._send(key, owed))

    async def run(self) -> None:
        env, tidied_at = self._engine.env, 0
        while True:
            self._alarm = asyncio.get_running_loop().create_future()
            with contextlib.suppress(ApiError):
                await self.sync.run(_HEARTBEAT)
            self._kick()
            try:
                await self._read()
                if not 0 <= env.clock.now() - tidied_at < _TICK // 2 or self._is_full:
                    tidied_at = env.clock.now()
                    await self._tidy(tidied_at)
            except StoreError:
                await env.sleep(_RETRY)
                continue
            if self.sync.trouble:
                await env.sleep(_RETRY)
            else:
                await env.wait(self._alarm, _TICK if self._owed or self._is_unread else _HEARTBEAT)

    @property
    def _is_full(self) -> bool:
        return len(self._owed) >= _TRACKED and not self.sync.trouble

    @property
    def _is_unread(self) -> bool:
        return self._is_stale or self._cursor is not None

    async def _read(self) -> None:
        engine = self._engine
        while self._is_unread and len(self._owed) < _TRACKED:
            if self._cursor is None:
                self._cursor, self._is_stale = _START, False
            await engine.commits.landed()
            if not engine.commits.is_sound:
                return  # A commit in doubt may land until its shards have new epochs.
            held = engine.commits.held()
            rows = await engine.store.backlog(self.queue, self._cursor, self._page, held)
            for row in rows:
                owed = self._owed.setdefault(key := (row.domain_id, row.workflow_id), _Owed())
                if row.position not in owed.rows and row.position not in owed.paid:
                    owed.rows[row.position] = row
                    self._notify(key, owed, row.position)
            is_last = len(rows) < self._page
            self._cursor = None if is_last else (rows[-1].position, rows[-1].run_id)
            await asyncio.sleep(0)

    async def _send(self, key: Key, owed: _Owed) -> None:
        shipment, since = Shipment(*key, self._engine.group.here, owed.deltas), owed.since
        rows, size, needs_notice = dict(owed.rows), owed.size, owed.needs_notice
        owed.deltas, owed.size, owed.needs_notice = [], 0, False
        began = self._engine.env.clock.now()
        try:
            if needs_notice:
                owed.relay_at = 0
                await self._describe(shipment, rows)
            if not await self._remotes.call(self.name, calls.SHIP, shipment):
                self.sync.has_dead_letters = True
        except (ApiError, StoreError) as error:
            if isinstance(error, Moved):  # The next owner finds its rows.
                self._give_up_deltas(self._owed.pop(key))
                self.read_again()
                return
            if isinstance(error, Unreachable):
                self.sync.fail(error)
                self.wake()
            self._trouble = str(error)
            self._give_up_deltas(owed)
            await self._engine.env.sleep(_RETRY)
        else:
            self._trouble = ""
            stamps = [delta.stamp for delta in shipment.deltas] or shipment.eras
            owed.stamp = stamps[-1] if stamps else None
            owed.paid |= {position: owed.rows.pop(position) for position in rows}
            since = began if owed.deltas or owed.needs_notice else 0
        finally:
            self._bytes -= size
            self._flying -= 1
            owed.is_flying = False
            self._kick()
        owed.since = 0
        if since:
            self._queue(key, owed, since)
        elif len(self._owed) >= _TRACKED and len(self._ready) < _AT_ONCE:
            self.wake()

    async def _describe(self, shipment: Shipment, rows: dict[int, Queued]) -> None:
        runs = self._engine.runs
        entry = await runs.record((shipment.domain_id, shipment.workflow_id))
        timeline = entry.record.timeline
        shipment.eras = timeline.eras if timeline else []
        shipment.has_strays = bool(timeline and timeline.strays)
        shipment.extras = list(dict.fromkeys(r.run_id for r in rows.values() if r.item_id == EXTRA))
        await runs.flush(entry)

    async def _tidy(self, now: int) -> None:
        """Send the relays that are due, and take out of the log what has been acknowledged."""
        done, domains = [], self._engine.domains.by_id
        for key, owed in list(self._owed.items()):
            if self._has_left(domains.get(key[0])) and not owed.is_flying:
                self._give_up_deltas(owed)
                self._ready.pop(key, None)
                owed.paid, owed.rows = owed.paid | owed.rows, {}
                owed.since = owed.relay_at = 0
            if owed.relay_at and not 0 <= owed.relay_at - now <= _RELAY_AFTER:
                self._notify(key, owed, now)
            elif not (owed.since or owed.relay_at):
                done.append(self._trim(key, owed))
        await asyncio.gather(*done)

    def _has_left(self, domain: Domain | None) -> bool:
        return domain is not None and self.name in domain.left

    async def _trim(self, key: Key, owed: _Owed) -> None:
        runs = self._engine.runs
        try:
            entry = await runs.record(key)
            timeline = entry.record.timeline
            if owed.since or owed.relay_at:
                return
            is_behind = timeline and timeline.eras and timeline.eras[-1] != owed.stamp
            if is_behind and not self._has_left(self._engine.domains.by_id.get(key[0])):
                if entry.flying is None:  # Or that commit is about to add to what is owed.
                    self._notify(key, owed, self._engine.env.clock.now())
                return
            del self._owed[key]
            if owed.paid:
                entry.logged -= {self.name}
                entry.write([Dequeue(*row[:3]) for row in owed.paid.values()])
                await runs.flush(entry)
        except ApiError, StoreError:
            if not (owed.since or owed.relay_at):
                self._owed.pop(key, None)
            self.read_again()

    def is_drained(self, domain_id: str) -> bool:
        """Whether all that this node has committed of a domain has been acknowledged."""
        for key, owed in list(self._owed.items()):
            if key[0] == domain_id and owed.relay_at and not owed.since:
                self._notify(key, owed, self._engine.env.clock.now())
        owes = any(owed.since and key[0] == domain_id for key, owed in self._owed.items())
        return not (owes or self._is_unread)

    def owes(self, key: Key) -> bool:
        owed = self._owed.get(key)
        return (
            self._is_unread
            or self.sync.has_dead_letters
            or bool(owed and (owed.since or owed.relay_at))
        )

    def info(self) -> FeedInfo:
        now, group = self._engine.env.clock.now(), self._engine.group
        waiting = [owed.since for owed in self._owed.values() if owed.since]
        lag = max(now - min(waiting), 1) if waiting else 0
        trouble = self.sync.trouble or (self._trouble if waiting else "") or self.sync.refusal
        return FeedInfo(group.here, self.name, len(waiting), lag, trouble)
