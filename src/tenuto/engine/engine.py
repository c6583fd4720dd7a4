"""Puts the engine's parts together, and passes each commit on to those that follow from it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, cast

from tenuto import auth
from tenuto.cluster import calls
from tenuto.cluster.peers import Peers
from tenuto.core import deadlines, domains, leases, standby
from tenuto.core.group import ALONE, Group
from tenuto.core.rights import Level, Rights
from tenuto.core.run import RESET_POINTS, Run
from tenuto.core.state import Message
from tenuto.core.workflow import Turn
from tenuto.engine import blob_sweep, listings
from tenuto.engine.afar import Afar
from tenuto.engine.archives import Archives
from tenuto.engine.cache import Entry, Key
from tenuto.engine.commits import Commits
from tenuto.engine.courier import Courier
from tenuto.engine.domains import Domains
from tenuto.engine.gate import Gate
from tenuto.engine.matching import Matching
from tenuto.engine.meters import Meters
from tenuto.engine.parking import Parking
from tenuto.engine.queries import Queries
from tenuto.engine.replicas import Replicas
from tenuto.engine.resets import Resets
from tenuto.engine.runs import Runs, Target
from tenuto.engine.scouts import Scouts
from tenuto.engine.settings import Settings
from tenuto.engine.steward import Steward
from tenuto.engine.task_list import Rate
from tenuto.engine.wakeups import Wakeups
from tenuto.env import SECOND, Env
from tenuto.store.protocol import PutRun, Store, StoreError, Wake, Write, shard_of
from tenuto.wire import http2, limits
from tenuto.wire.errors import ApiError, DomainExists
from tenuto.wire.link_client import Dial
from tenuto.wire.messages import Empty
from tenuto.wire.methods import Method
from tenuto.wire.shares import Shares

RECONNECT_GRACE = 3 * SECOND
"""How long workers have to come back for their tasks, after their link or the server was lost."""

_ANNOUNCING = 6 * SECOND  # Longer than a lease, and than a node goes without reading the domains.


class Engine:
    def __init__(
        self,
        store: Store,
        env: Env,
        settings: Settings | None = None,
        dial: Dial = http2.dial,
        group: Group = ALONE,
    ) -> None:
        self.settings = settings = settings or Settings()
        self.group = group
        self.replicas: Replicas | None = None
        self.store = store
        self.env = env
        self.verifier = auth.verifier(settings.auth, env) if settings.auth else None
        self.archives = Archives(settings.archives, env)
        self.domains = Domains(store, group, self._announce_domains)
        self.meters = Meters(env.clock, self.domains)
        store = self.meters.metered(store)  # For the parts that run workflows.
        self.parking = Parking(env)
        self.commits = Commits(store, env, settings, self)
        self.runs = Runs(store, env, self.domains, self.commits, self.parking)
        self.peers = peers = Peers(env, dial, self.commits.holds) if store.is_shared else None
        self.afar = Afar(self.runs, peers, store.shards)
        scouts = Scouts(env, peers, store.shards, self.spawn) if peers else None
        self.matching = Matching(
            store, env, settings, self.runs, self.commits, self.parking, scouts, self.meters
        )
        self.steward: Steward | None = None
        if peers:
            self.steward = Steward(
                store, env, peers, self.commits, self.domains, self.spawn, self.matching.scout
            )
        self.gate = Gate(env, settings, self.commits, 1, settings.gate_queue)
        self.side_gate = Gate(env, settings, self.commits, 3, settings.gate_width // 2 + 1)
        """For starts that would lengthen a backlog that workers are busy taking from."""

        self.open_bytes = Shares(limits.OPEN_BYTES)  # By domain.
        self.open_bytes_of = Counter[tuple[str, str]]()  # By workflow.
        self.rates: dict[tuple[str, str], Rate] = {}  # By domain and kind of call.
        self.queries = Queries(env, self.runs, self.matching, self.parking)
        self.resets = Resets(env, self.runs, self.domains, self.spawn)
        self._wakeups = Wakeups(store, env, settings, self.commits.held, self._wake_due)
        self.courier = Courier(self.runs, self.domains, self.commits, peers, store.shards)
        self.on_moved: list[Callable[[], None]] = []  # Told when this node's shards change.
        self.scanned: dict[Any, Any] = {}  # What one page of a scan leaves for the next.
        self._made_at = env.clock.now()
        self._is_stopping = False
        self._background: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """On a shared store it has no shards until its steward has joined the cluster."""
        if self.peers:
            self.commits.owner = self.peers.id
        else:
            await self.commits.take_all()
        await self.domains.load()
        if self.domains.is_empty:
            with contextlib.suppress(DomainExists):
                asked = domains.default_registration()
                await self.domains.register(domains.register(asked, self.env.new_id(), self.group))
        self.spawn(self._wakeups.run())
        self.spawn(blob_sweep.run(self.store, self.env, self.commits))

    async def stop(self) -> None:
        self.parking.close()
        self._is_stopping = True
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.gate.stop()
        await self.side_gate.stop()
        await self.courier.stop()
        await self.matching.stop()
        await self.commits.stop()
        if self.steward:
            await self.steward.resign()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something until it ends or the engine stops."""
        if self._is_stopping:
            work.close()
            return
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def tell_others[Q](self, method: Method[Q, Empty], subject: Q) -> None:
        """Without waiting. It only hastens what a timeout would do."""

        async def tell(peers: Peers) -> None:
            await peers.everywhere(method, subject)

        if self.peers:
            self.spawn(tell(self.peers))

    async def _announce_domains(self) -> None:
        """A node that does not answer reads the change by itself, or loses its shards."""
        if self.peers:
            await self.peers.everywhere(calls.RELOAD_DOMAINS, Empty(), _ANNOUNCING, insists=True)

    def revoke_link(self, link: str, rights: Rights | None) -> None:
        """A link's id proves nothing, so this reaches only domains that `rights` may process."""
        domain_ids = None
        if rights and not rights.is_admin:
            domains = self.domains.by_id.values()
            domain_ids = frozenset(d.id for d in domains if rights.may(Level.PROCESS, d.groups))
            if not domain_ids:
                return
        request = calls.Revoke(link, domain_ids)
        self.revoke_here(request)
        self.tell_others(calls.REVOKE, request)

    def revoke_here(self, request: calls.Revoke) -> None:
        self.spawn(self.revoke(lambda holder: holder == request.link, request.domain_ids))

    async def revoke(
        self, is_gone: Callable[[str], bool], domain_ids: frozenset[str] | None = None
    ) -> None:
        """Offer again the tasks of links that are gone, without waiting for their leases to end.

        A leased task's run is due by the end of the lease, so the wake-up index finds them.
        """
        after, until = (0, ""), self.env.clock.now() + limits.LEASE
        with contextlib.suppress(StoreError, ApiError):  # Then the leases do it.
            await self.commits.landed()
            while rows := await self.store.wakeups(after, until, 256, self.commits.held()):
                after = (rows[-1].at, rows[-1].run_id)
                revoking = [
                    self.runs.update(self._target(row), leases.revoke, row.run_id, is_gone)
                    for row in rows
                    if domain_ids is None or row.domain_id in domain_ids
                ]
                await asyncio.gather(*revoking, return_exceptions=True)

    def _target(self, wake: Wake) -> Target:
        return Target(self.domains.with_id(wake.domain_id), wake.workflow_id, wake.run_id)

    def _wake_due(self, due: Wake) -> Coroutine[Any, Any, None]:
        self.meters.wakeups.observe((), self.env.clock.now() - max(due.at, self._made_at))
        return self.wake(self._target(due))

    async def wake(self, target: Target) -> None:
        """Do whatever is due in a run, and set its wake-up anew."""

        def transition(turn: Turn) -> None:
            run, entry = turn.find(target.run_id), cast(Entry, turn.workflow)
            if run is not None:
                entry.saved[run.run_id].wake_at = 0  # It is spent, so the commit must set another.
                if self.replicas and turn.domain.is_replicated:
                    is_needed = not run.open and self.replicas.needs(turn.domain, entry.key)
                    if standby.wake(turn, run, is_needed=is_needed):
                        return
                deadlines.wake(turn, run, self._wakeups.resumed_at + RECONNECT_GRACE)
                self.courier.post(entry.key, run.run_id, run.outbox)
                for holder in filter(None, dict.fromkeys(turn.lapsed)):
                    self.matching.dismiss_link(holder)
                    self.tell_others(calls.DISMISS, holder)

        await self.runs.update(target, transition)

    def sealing(self, entry: Entry, run: Run, writes: list[Write]) -> None:
        if run.live.is_arriving:
            if not run.is_partial:
                listings.collect(entry, run, self.domains.search_kinds, writes)
            return
        if run.outbox and run.was_loaded:  # What a crash left unsent must not be overtaken.
            self.courier.post(entry.key, run.run_id, run.outbox)
        elif run.outbox:
            new = (run.get(Message, item_id) for item_id in run.changed_items)
            self.courier.post(entry.key, run.run_id, [each.receiver for each in new if each])
        run.was_loaded = False
        if run.news:
            entry.reports += (self.meters.report(entry.key[0], run),)
        if run.live.lane is not None:
            listings.collect_lane(entry, run, writes)
            return
        if run.parked and standby.is_waiting(entry):
            listings.collect(entry, run, self.domains.search_kinds, writes)
            return
        if not run.live.pause and (run.changed_items or (run.decision and run.decision.task.idle)):
            self.matching.offer(entry, run, writes)
        listings.collect(entry, run, self.domains.search_kinds, writes)
        if run.facts.status and (domain := self.domains.by_id[entry.key[0]]).archives:
            self.archives.offer(entry, run, domain, writes)
        if RESET_POINTS in run.parts and run.open:
            self.resets.leave_bad_binary(entry, run)

    def committed(self, entry: Entry, writes: list[Write]) -> None:
        for write in writes:
            if type(write) is PutRun:
                self._wakeups.set(Wake(write.wake_at, write.run_id, *entry.key))
        if entry.reports:
            self.meters.committed(entry.reports)
            entry.reports = ()
        self.parking.recheck(entry.key, entry)
        if entry.record.timeline is not None and self.replicas:
            self.replicas.committed(entry, writes)

    def release_calls(self, domain_id: str) -> None:
        """End the waits of a domain's polls and calls, since it has failed over."""
        self.matching.dismiss_all(lambda queue, _: queue.startswith(domain_id))
        self.parking.release_unless(lambda key: key[0] != domain_id)

    def lost(self, entries: Sequence[Entry]) -> None:
        self.matching.reload_soon()
        self._wakeups.reload_soon()
        for entry in entries:
            self.parking.release(entry.key)
        if self.replicas:
            self.replicas.lost(entries)

    def moved(self) -> None:
        def is_held(key: Key) -> bool:
            return self.commits.holds(shard_of(*key, self.store.shards))

        self.matching.reload()
        self._wakeups.moved()
        self.parking.release_unless(is_held)
        self.queries.release_unless(is_held)
        if self.peers:
            self.peers.changed()
        for tell in self.on_moved:
            tell()
