"""Puts replication's parts together, and tells them what happens in the engine."""

import asyncio
import contextlib
from collections.abc import Sequence

from tenuto.core import failovers
from tenuto.core.domains import Domain
from tenuto.core.letters import Letter
from tenuto.core.run import PARKED
from tenuto.engine.cache import NO_RUN, Entry, Key
from tenuto.engine.engine import Engine
from tenuto.env import SECOND, resolve
from tenuto.replication import calls, dead_letters
from tenuto.replication.feed import Feed
from tenuto.replication.handover import Handover
from tenuto.replication.joining import Joining
from tenuto.replication.journal import Journal
from tenuto.replication.receiver import Receiver
from tenuto.replication.remotes import Remotes
from tenuto.replication.takeover import Takeover
from tenuto.store.protocol import PutRun, Write
from tenuto.wire.errors import ApiError
from tenuto.wire.link_client import Dial
from tenuto.wire.messages import Empty
from tenuto.wire.replication import ClusterInfo, FeedInfo, Replication

_SPREADING = 2 * SECOND
_LOOK = SECOND // 200


class Replicator:
    def __init__(self, engine: Engine, dial: Dial) -> None:
        self.remotes = remotes = Remotes(engine.group, engine.env, dial)
        self.feeds = {name: Feed(engine, remotes, name) for name in engine.group.others}
        self._journal = journal = Journal(engine, self.feeds)
        self.receiver = Receiver(engine, remotes, journal)
        self.takeover = Takeover(engine, self.receiver)
        self._joining = Joining(engine, journal)
        self.handover = Handover(engine, remotes, self.feeds, self._joining)
        self._engine = engine
        self._seen: dict[str, Domain] = {}
        self._waiting: dict[asyncio.Future[None], None] = {}
        engine.replicas = engine.commits.replicas = engine.courier.replicas = self
        engine.domains.on_change.append(self._domains_changed)
        engine.on_moved.append(self._moved)

    async def greet(self) -> None:
        """Before any run is woken: hear of the failovers that this cluster slept through."""
        engine = self._engine

        async def ask(name: str) -> None:
            with contextlib.suppress(ApiError):
                for record in await self.remotes.call(name, calls.GREET, Empty(), _SPREADING):
                    if record.id in engine.domains.by_id:
                        await engine.domains.merge(record, failovers.merge)

        await engine.domains.load()
        if any(domain.is_replicated for domain in engine.domains.by_id.values()):
            await engine.env.within(_SPREADING, asyncio.gather(*map(ask, self.feeds)))

    def start(self) -> None:
        self._moved()
        for feed in self.feeds.values():
            self._engine.spawn(feed.run())

    def _domains_changed(self) -> None:
        for domain in self._engine.domains.by_id.values():
            old = self._seen.get(domain.id)
            if domain.is_replicated and domain is not old:
                self._seen[domain.id] = domain
                self._poke(domain)
                if old is not None and old.sites != domain.sites:
                    self._engine.release_calls(domain.id)
        for feed in self.feeds.values():
            feed.wake()
        for future in self._waiting:
            resolve(future, None)

    def _moved(self) -> None:
        for domain in self._seen.values():
            self._poke(domain)
        for feed in self.feeds.values():
            feed.read_again()

    def _poke(self, domain: Domain) -> None:
        for part in (self.takeover, self.handover, self._joining):
            part.poke(domain)

    def sealing(self, entry: Entry, writes: list[Write]) -> None:
        self._journal.sealing(entry, writes)

    def sealed(self, entry: Entry, writes: list[Write]) -> None:
        self._journal.sealed(entry, writes)

    def committed(self, entry: Entry, writes: Sequence[Write]) -> None:
        self._journal.committed(entry)
        domain = self._engine.domains.by_id[entry.key[0]]
        site = domain.sites.get(entry.record.attribute)
        if site and site.is_here:
            for write in writes:
                if type(write) is PutRun and PARKED <= write.wake_at < 2 * PARKED:
                    self.takeover.poke(domain)

    def lost(self, entries: Sequence[Entry]) -> None:
        self._journal.lost(entries)
        for domain_id in dict.fromkeys(entry.key[0] for entry in entries):
            if domain_id in self._seen:
                self.takeover.poke(self._seen[domain_id])

    def needs(self, domain: Domain, key: Key) -> bool:
        feeds = (self.feeds[name] for name in domain.clusters if name in self.feeds)
        return self.receiver.is_busy(key) or any(feed.owes(key) for feed in feeds)

    async def look_for(self, domain: Domain, workflow_id: str, run_id: str) -> None:
        key, failure = (domain.id, workflow_id), None
        for cluster in sorted({site.cluster for site in domain.sites.values()} & self.feeds.keys()):
            entry = await self._engine.commits.cache.load(key, run_id)
            if (run_id or entry.record.current) in entry.runs:
                return
            try:
                await self.receiver.fetch_again(cluster, key, NO_RUN)
            except ApiError as error:
                failure = error
        if failure:
            raise failure

    async def deliver(self, cluster: str, domain: Domain, letter: Letter) -> str | None:
        abroad = calls.Abroad(domain.id, letter.message.workflow_id, letter)
        return await self.remotes.call(cluster, calls.DELIVER, abroad)

    async def until_changed(self, timeout: int) -> None:
        """Wait for a change of the domains."""
        self._waiting[future := asyncio.get_running_loop().create_future()] = None
        try:
            await self._engine.parking.park(future, timeout)
        finally:
            del self._waiting[future]

    async def spread(self) -> None:
        """Wait a moment for the clusters that are in reach to have our domains."""

        async def wait() -> None:
            while not all(feed.sync.is_done or feed.sync.trouble for feed in self.feeds.values()):
                await self._engine.env.sleep(_LOOK)

        await self._engine.env.within(_SPREADING, wait())

    def own_feeds(self) -> list[FeedInfo]:
        return [feed.info() for feed in self.feeds.values()]

    async def cluster_feeds(self) -> list[FeedInfo]:
        """Of all this cluster's nodes; and for each feed towards it, the dead letters."""
        engine, found = self._engine, {info.target: info for info in self.own_feeds()}
        others = (
            await engine.peers.everywhere(calls.OWN_FEEDS, Empty(), SECOND) if engine.peers else {}
        )
        for info in (info for infos in others.values() for info in infos):
            total = found.setdefault(info.target, FeedInfo(info.source, info.target))
            total.waiting, total.lag = total.waiting + info.waiting, max(total.lag, info.lag)
            total.trouble = total.trouble or info.trouble
        inward = [
            FeedInfo(
                name,
                engine.group.here,
                dead=await engine.store.backlog_size(dead_letters.queue(name)),
            )
            for name in self.feeds
        ]
        return [*found.values(), *inward]

    async def status(self) -> Replication:
        group, troubles = self._engine.group, dict[str, str]()
        infos = {group.here: await self.cluster_feeds()}

        async def ask(name: str) -> None:
            troubles[name] = "It does not answer."
            try:
                infos[name] = await self.remotes.call(name, calls.FEEDS, Empty(), _SPREADING)
                del troubles[name]
            except ApiError as error:
                troubles[name] = str(error)

        await self._engine.env.within(_SPREADING, asyncio.gather(*map(ask, self.feeds)))
        dead = {
            (i.source, i.target): i.dead for n, each in infos.items() for i in each if i.target == n
        }
        feeds = [
            FeedInfo(
                i.source, i.target, i.waiting, i.lag, i.trouble, dead.get((i.source, i.target), 0)
            )
            for name in group.members
            for i in infos.get(name, ())
            if i.source == name
        ]
        feeds += [FeedInfo(s, t, dead=n) for (s, t), n in dead.items() if n and s not in infos]
        clusters = [
            ClusterInfo(name, member.address, member.initial_version, troubles.get(name, ""))
            for name, member in group.members.items()
        ]
        return Replication(group.here, group.primary, clusters, feeds)
