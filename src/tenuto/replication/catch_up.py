"""Brings a workflow id up to another cluster's state, from however far behind or apart.

History and blobs are fetched first. One commit then replaces the runs that differ, closes those
that only a losing timeline has, and keeps that timeline's signals as strays.
"""

from collections.abc import AsyncIterator, Iterable, Sequence

from tenuto.core import conflicts, events, standby, timelines
from tenuto.core.run import Run
from tenuto.core.state import Activity, Facts, Live, Origin, Stray, WorkflowRecord
from tenuto.core.timelines import Relation
from tenuto.core.workflow import reset_key, start_key
from tenuto.engine import listings, saved
from tenuto.engine.cache import Entry
from tenuto.engine.engine import Engine
from tenuto.engine.history import Reader
from tenuto.replication import calls, source, strays
from tenuto.replication.calls import Ask, Copy, Shipment, Survey
from tenuto.replication.fetching import Fetcher, spans
from tenuto.replication.journal import Journal, timeline_of
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import DeletePart, Dequeue, PutPart, PutRequest, PutRun, Write
from tenuto.wire import pb


def take_record(entry: Entry, theirs: WorkflowRecord) -> None:
    """The fields that replicate. The counts of runs and branches are each cluster's own."""
    record, timeline = entry.record, timeline_of(entry)
    assert theirs.timeline is not None
    record.current, record.resets, record.attribute = (
        theirs.current,
        theirs.resets,
        theirs.attribute,
    )
    record.requests, record.spilled = theirs.requests, record.spilled or theirs.spilled
    timeline.eras, timeline.attribute = theirs.timeline.eras, theirs.timeline.attribute
    timeline.served, entry.recalled, entry.dirty = None, {}, True


def _restore(copy: Copy) -> Run:
    return saved.restore(copy.run_id, 0, saved.decode_head(copy.head), dict(copy.parts))[0]


class _Arrival:
    """A run of theirs, with our own copy of it."""

    def __init__(self, copy: Copy, old: Copy | None) -> None:
        self.copy, self.run = copy, _restore(copy)
        self.old, self.old_run = old, _restore(old) if old else None
        self.summary: bytes | None = None

    @property
    def is_news_from(self) -> int:
        is_ours = self.old_run is not None and not self.old_run.live.lost
        return conflicts.first_difference(self.old_run if is_ours else None, self.run)


class CatchUp:
    def __init__(
        self, engine: Engine, remotes: Remotes, fetcher: Fetcher, journal: Journal, of: Shipment
    ) -> None:
        self._engine, self._runs, self._store = engine, engine.runs, engine.store
        self._remotes, self._fetcher, self._journal = remotes, fetcher, journal
        self._key, self._source = (of.domain_id, of.workflow_id), of.source
        self._keys: dict[str, str] = {}  # Of the requests in what arrives, with their runs.

    async def _ask(self, run_ids: Sequence[str], *, whole: bool = False) -> Survey:
        timeline = timeline_of(await self._runs.replica(self._key))
        ask = Ask(*self._key, timeline.eras if whole else None, list(run_ids))
        return await self._remotes.call(self._source, calls.SURVEY, ask)

    async def _relation(self, survey: Survey) -> Relation:
        theirs = survey.record.timeline.eras if survey.record.timeline else []
        return timelines.relation(timeline_of(await self._runs.replica(self._key)).eras, theirs)

    async def timeline(self) -> None:
        unsettled = timeline_of(await self._runs.replica(self._key)).unsettled
        survey = await self._ask(unsettled, whole=True)
        if await self._relation(survey) in (Relation.BEHIND, Relation.LOSING):
            for run_id in survey.older:
                await self._add(run_id, is_in_timeline=True)
            copies = [copy for copy in survey.runs if not saved.decode_head(copy.head).live.lost]
            is_known = (await self._runs.replica(self._key)).record.runs
            if copies and (is_known or not all(map(self._has_expired, map(_restore, copies)))):
                await self._fetch(copies)
                await self._replace(survey, copies)
        if survey.record.timeline and survey.record.timeline.strays:
            theirs = survey.record.timeline.strays
            await strays.copy(
                self._engine, self._fetcher, self._journal, self._source, self._key, theirs
            )
        await self._runs.flush(await self._runs.replica(self._key))

    async def extra(self, run_id: str) -> None:
        await self._add(run_id, is_in_timeline=False)

    def _has_expired(self, run: Run) -> bool:
        return not run.open and run.live.delete_at <= self._engine.env.clock.now()

    async def _add(self, run_id: str, *, is_in_timeline: bool) -> None:
        """A closed run that is not the current one."""
        row = await self._store.run(*self._key, run_id)
        ours = saved.decode_head(row[1]).live.lost if row else None
        if ours == "" or not (survey := await self._ask([run_id])).runs:
            return
        run, entry = _restore(survey.runs[0]), await self._runs.replica(self._key)
        if not run.live.lost and not is_in_timeline:
            theirs = survey.record.timeline.eras if survey.record.timeline else []
            if ours or run.live.born > timelines.last_common(timeline_of(entry).eras, theirs):
                return  # If its timeline wins, it comes with that.
        if ours and run.live.lost and ours >= run.live.lost:
            if ours > run.live.lost:
                self._journal.announce(entry, run_id, self._source)
                await self._runs.flush(entry)
            return
        if run.open or self._has_expired(run):
            return
        await self._fetch(survey.runs)
        async with self._runs.still(self._key) as entry:
            (arrival,) = await self._arrivals(survey.runs)
            keys = {} if run.live.lost else await self._requests([arrival])
            async with self._runs.rewriting(entry):
                self._write(entry, [arrival])
                self._keys |= keys
                entry.write([PutRequest(*self._key, *each) for each in keys.items()])
                entry.record.spilled |= bool(keys)
                if run.live.lost:
                    self._journal.announce(entry, run_id)

    async def _fetch(self, copies: Sequence[Copy]) -> None:
        for copy in copies:
            row = await self._store.run(*self._key, copy.run_id)
            ours = [] if row is None else spans(_restore(Copy(copy.run_id, row[1], {})))
            known = {span.branch: span.end_id for span in ours}
            for span in spans(_restore(copy)):
                await self._fetcher.history(
                    self._source, self._key, span, known.get(span.branch, 0)
                )
            await self._fetcher.blobs(self._key[0], [self._source], copy.parts.values())

    async def _arrivals(self, copies: Iterable[Copy]) -> list[_Arrival]:
        """The workflow id is held still from here on."""
        found = [_Arrival(c, await source.copy(self._store, self._key, c.run_id)) for c in copies]
        for arrival in found:
            if arrival.old is None:
                blank = Run(arrival.run.run_id, Facts(), Live())
                events.replay(blank, await self._reader(arrival.run).event(1))
                arrival.summary = blank.summary
        return found

    def _reader(self, run: Run) -> Reader:
        return Reader(self._store, run.live.branches, (), 0)

    async def _own_events(self, run: Run, first_id: int) -> AsyncIterator[pb.HistoryEvent]:
        """Its buffer too, but not what it has from an earlier run."""
        first_id = max(first_id, run.live.fresh_from)
        async for page in self._reader(run).events(run.facts.next_event_id, first_id):
            for event in page:
                yield event
        for event in run.buffer:
            yield event

    async def _requests(self, arrivals: Iterable[_Arrival]) -> dict[str, str]:
        found = {}
        for arrival in arrivals:
            run, facts = arrival.run, arrival.run.facts
            if facts.reset_at or facts.first_run_id == run.run_id:
                found[(reset_key if facts.reset_at else start_key)(facts.request_id)] = run.run_id
            async for event in self._own_events(run, arrival.is_news_from):
                found[conflicts.key_of(event)] = run.run_id
        found.pop("", None)
        return found

    async def _replace(self, survey: Survey, copies: Sequence[Copy]) -> None:
        theirs = survey.record
        assert theirs.timeline is not None
        async with self._runs.still(self._key) as entry:
            await self._runs.replica(self._key, holds_lock=True)
            relation = timelines.relation(timeline_of(entry).eras, theirs.timeline.eras)
            if relation not in (Relation.BEHIND, Relation.LOSING):
                return
            arrivals, timeline = await self._arrivals(copies), timeline_of(entry)
            losers, harvest = list[str](), dict[str, tuple[pb.HistoryEvent, str]]()
            if theirs.spilled or timeline.strays or relation == Relation.LOSING:
                self._keys |= await self._requests(arrivals)
            keys = self._keys | theirs.requests
            if relation == Relation.LOSING:
                losers, harvest = await self._harvest(entry, survey, arrivals, keys)
            new_strays = await strays.stage(self._engine, entry, harvest.values())
            for run_id in losers:
                await self._engine.commits.cache.load(self._key, run_id)
            async with self._runs.rewriting(entry):
                spilled = entry.record.requests | keys if theirs.spilled else {}
                entry.write(
                    PutRequest(*self._key, key, run_id)
                    for key, run_id in spilled.items()
                    if key not in theirs.requests and key not in new_strays
                )
                self._switch(entry, theirs, arrivals, losers, new_strays, keys)

    async def _harvest(
        self, entry: Entry, survey: Survey, arrivals: Sequence[_Arrival], keys: dict[str, str]
    ) -> tuple[list[str], dict[str, tuple[pb.HistoryEvent, str]]]:
        """The runs that only our timeline has, and its requests that theirs has not."""
        assert survey.record.timeline is not None
        eras, winners = survey.record.timeline.eras, {a.run.run_id: a.run for a in arrivals}
        losers, found, began = [], {}, min(run.facts.started_at for run in winners.values())
        for run_id in reversed(await source.runs_since(self._store, self._key, entry.record, eras)):
            copy = await source.copy(self._store, self._key, run_id)
            run = _restore(copy) if copy else None
            if run is None or run_id in survey.older:
                continue
            if run_id not in winners:
                if not run.open and run.live.delete_at <= began:
                    continue  # It is no rival: they have deleted it, and its id was used again.
                losers.append(run_id)
            first_id = conflicts.first_difference(run, winners.get(run_id))
            async for event in self._own_events(run, first_id):
                if (key := conflicts.key_of(event)) and key not in keys:
                    found[key] = (event, run.facts.first_run_id)
        return losers, found

    def _switch(
        self,
        entry: Entry,
        theirs: WorkflowRecord,
        arrivals: Sequence[_Arrival],
        losers: Sequence[str],
        new_strays: dict[str, Stray],
        keys: dict[str, str],
    ) -> None:
        timeline, journal = timeline_of(entry), self._journal
        current = next((a.run for a in arrivals if a.run.run_id == theirs.current), arrivals[0].run)
        turn = self._runs.turn(entry)
        for run_id in losers:
            conflicts.lose(turn, entry.runs[run_id], current)
            journal.announce(entry, run_id)
        take_record(entry, theirs)
        assert theirs.timeline is not None
        is_exact = theirs.timeline.origin != Origin.ALTERED
        timeline.origin, timeline.unsettled = Origin.COPIED if is_exact else Origin.ALTERED, []
        timeline.strays = {
            key: stray
            for key, stray in (timeline.strays | new_strays).items()
            if key not in keys and not conflicts.is_moot(stray, current)
        }
        strays.tidy(entry)
        self._write(entry, arrivals)
        journal.relay(entry, self._source)
        if new_strays:
            journal.announce(entry)

    def _write(self, entry: Entry, arrivals: Sequence[_Arrival]) -> None:
        record, timeline, rows = entry.record, timeline_of(entry), list[Write]()
        for arrival in arrivals:
            run, copy, old = arrival.run, arrival.copy, arrival.old_run
            for holder in (*old.each(Activity), old.decision) if old else ():
                if holder and (ticket := holder.task.ticket):
                    rows.append(Dequeue(ticket.queue, ticket.position, run.run_id))
            had = arrival.old.parts if arrival.old else {}
            rows += [DeletePart(run.run_id, key) for key in had if key not in copy.parts]
            rows += [PutPart(run.run_id, k, v) for k, v in copy.parts.items() if had.get(k) != v]
            is_unsettled = not run.open and bool(run.outbox)
            timeline.unsettled += [run.run_id] * is_unsettled
            wake_at = run.live.delete_at
            if run.open or is_unsettled or (timeline.strays and run.run_id == record.current):
                wake_at = standby.place_of(self._key[0], record.attribute, run)
            rows.append(
                PutRun(run.run_id, entry.shard, *self._key, wake_at, saved.as_replica(copy.head)[1])
            )
            run.now = run.live.updated_at
            listings.add(self._key, run, arrival.summary, self._engine.domains.search_kinds, rows)
            record.runs += old is None
            entry.forget(run.run_id)
        _count_branches(entry, arrivals)
        entry.write(rows)


def _count_branches(entry: Entry, arrivals: Sequence[_Arrival]) -> None:
    shared, timeline = entry.record.shared_branches, timeline_of(entry)
    released = []
    for arrival in arrivals:
        before = [name for _, name in arrival.old_run.live.branches] if arrival.old_run else []
        for span in spans(arrival.run):
            if timeline.ahead.get(span.branch, span.end_id) < span.end_id:
                del timeline.ahead[span.branch]
            if span.branch in before:
                before.remove(span.branch)
            elif span.branch in timeline.unused:
                timeline.unused.remove(span.branch)
            else:
                shared[span.branch] = shared.get(span.branch, 0) + 1
        released += before
    timeline.unused += [branch for branch in released if entry.release(branch)]
