"""Brings a workflow id up to another cluster's state, from however far behind or apart.

History and blobs are fetched first. One commit then replaces the runs that differ, closes those
that only a losing timeline has, and keeps that timeline's signals as strays.
"""

from collections.abc import AsyncIterator, Iterable, Sequence

from tenuto.core import conflicts, events, timelines
from tenuto.core.run import Run
from tenuto.core.state import Era, Facts, Live, Origin, Stray, WorkflowRecord
from tenuto.core.timelines import Relation
from tenuto.core.workflow import reset_key, start_key
from tenuto.engine import saved
from tenuto.engine.cache import Entry
from tenuto.engine.engine import Engine
from tenuto.engine.history import Reader
from tenuto.replication import calls, source, strays
from tenuto.replication.arrivals import Arrival, restore, take_record, write
from tenuto.replication.calls import Ask, Copy, Shipment, Survey
from tenuto.replication.fetching import Fetcher, spans
from tenuto.replication.journal import Journal, timeline_of
from tenuto.replication.remotes import Remotes
from tenuto.store.protocol import PutRequest
from tenuto.wire import pb


def _eras(survey: Survey) -> list[Era]:
    return survey.record.timeline.eras if survey.record.timeline else []


class CatchUp:
    def __init__(
        self, engine: Engine, remotes: Remotes, fetcher: Fetcher, journal: Journal, of: Shipment
    ) -> None:
        self._engine, self._runs, self._store = engine, engine.runs, engine.store
        self._remotes, self._fetcher, self._journal = remotes, fetcher, journal
        self._key, self._source = (of.domain_id, of.workflow_id), of.source
        self._earlier: dict[str, None] = {}  # Closed runs of their timeline that came one by one.

    async def _ask(self, run_ids: Sequence[str], *, whole: bool = False) -> Survey:
        timeline = timeline_of(await self._runs.replica(self._key))
        ask = Ask(*self._key, timeline.eras if whole else None, list(run_ids))
        return await self._remotes.call(self._source, calls.SURVEY, ask)

    async def _is_to_be_taken(self, survey: Survey) -> bool:
        ours = timeline_of(await self._runs.replica(self._key)).eras
        return timelines.relation(ours, _eras(survey)) in (Relation.BEHIND, Relation.LOSING)

    async def _our_runs(self, entry: Entry, survey: Survey) -> list[str]:
        return (await source.runs_since(self._store, self._key, entry.record, _eras(survey)))[0]

    async def timeline(self) -> None:
        wanted = timeline_of(await self._runs.replica(self._key)).unsettled
        survey = await self._ask(wanted, whole=True)
        if survey.earlier and await self._is_to_be_taken(survey):
            # Whichever of our own runs they have may have changed, and must do so in one commit.
            ours = await self._our_runs(await self._runs.replica(self._key), survey)
            wanted = [*wanted, *ours[:1], *ours[-1:]]
            await self._walk_back(survey, wanted)
            survey = await self._ask(wanted, whole=True)
        if await self._is_to_be_taken(survey):
            await self._walk_back(survey, wanted)
            if copies := await self._worth_having(survey):
                await self._fetch(copies)
                await self._replace(survey, copies)
        if survey.record.timeline and survey.record.timeline.strays:
            theirs = survey.record.timeline.strays
            await strays.copy(
                self._engine, self._fetcher, self._journal, self._source, self._key, theirs
            )
        await self._runs.flush(await self._runs.replica(self._key))

    async def _worth_having(self, survey: Survey) -> list[Copy]:
        """Not what we have deleted, or would at once."""
        found, is_known = [], (await self._runs.replica(self._key)).record.runs
        for copy in survey.runs:
            run = restore(copy)
            is_needed = is_known and run.run_id == survey.record.current
            if not run.live.lost and (
                is_needed
                or not self._has_expired(run)
                or await self._store.run(*self._key, run.run_id)
            ):
                found.append(copy)
        return found

    async def _walk_back(self, survey: Survey, until: Sequence[str]) -> None:
        """Add the closed runs that did not fit. What an earlier try has added is not asked for."""
        entry, run_id = await self._runs.replica(self._key), survey.earlier
        common = timelines.last_common(timeline_of(entry).eras, _eras(survey))
        while run_id and run_id not in self._earlier and run_id not in until:
            copy = await source.copy(self._store, self._key, run_id)
            if copy is None or restore(copy).live.lost:
                copy = next(iter((await self._ask([run_id])).runs), None)
                if copy is None or self._has_expired(restore(copy)):
                    return
                await self._add(copy)
            self._earlier[run_id] = None
            live = restore(copy).live
            run_id = live.previous if live.born > common else ""

    def _expiry(self, run: Run) -> int:
        """Its own may have been put off by a cluster that was waiting for another."""
        retention = self._engine.domains.by_id[self._key[0]].retention
        return 2**62 if run.open else min(run.live.delete_at, run.facts.closed_at + retention)

    def _has_expired(self, run: Run) -> bool:
        return self._expiry(run) <= self._engine.env.clock.now()

    async def extra(self, run_id: str) -> None:
        """A run that has lost, or one from before we joined."""
        row = await self._store.run(*self._key, run_id)
        ours = saved.decode_head(row[1]).live.lost if row else None
        if ours == "" or not (survey := await self._ask([run_id])).runs:
            return
        run, entry = restore(survey.runs[0]), await self._runs.replica(self._key)
        common = timelines.last_common(timeline_of(entry).eras, _eras(survey))
        if not run.live.lost and (ours or run.live.born > common):
            return  # If its timeline wins, it comes with that.
        if ours and ours > run.live.lost:
            self._journal.announce(entry, run_id, self._source)
            await self._runs.flush(entry)
        elif ours != run.live.lost and not (run.open or self._has_expired(run)):
            await self._add(survey.runs[0])

    async def _add(self, copy: Copy) -> None:
        """A closed run that is not the current one."""
        await self._fetch([copy])
        async with self._runs.still_replica(self._key) as entry:
            (arrival,) = await self._arrivals([copy])
            keys = {} if arrival.run.live.lost else await self._requests([arrival])
            async with self._runs.rewriting(entry):
                write(entry, [arrival], self._engine.domains.search_kinds)
                entry.write([PutRequest(*self._key, *each) for each in keys.items()])
                entry.record.spilled |= bool(keys)
                if arrival.run.live.lost:
                    self._journal.announce(entry, copy.run_id)

    async def _fetch(self, copies: Sequence[Copy]) -> None:
        for copy in copies:
            row = await self._store.run(*self._key, copy.run_id)
            ours = [] if row is None else spans(restore(Copy(copy.run_id, row[1], {})))
            known = {span.branch: span.end_id for span in ours}
            for span in spans(restore(copy)):
                await self._fetcher.history(
                    self._source, self._key, span, known.get(span.branch, 0)
                )
            await self._fetcher.blobs(self._key[0], [self._source], copy.parts.values())

    async def _arrivals(self, copies: Iterable[Copy]) -> list[Arrival]:
        """The workflow id is held still from here on."""
        found = [Arrival(c, await source.copy(self._store, self._key, c.run_id)) for c in copies]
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

    async def _requests(self, arrivals: Iterable[Arrival]) -> dict[str, str]:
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
        async with self._runs.still_replica(self._key) as entry:
            relation = timelines.relation(timeline_of(entry).eras, theirs.timeline.eras)
            if relation not in (Relation.BEHIND, Relation.LOSING):
                return
            arrivals, timeline = await self._arrivals(copies), timeline_of(entry)
            losers, harvest = list[str](), dict[str, tuple[pb.HistoryEvent, str]]()
            has_rivals = bool(timeline.strays) or relation == Relation.LOSING
            keys = await self._requests(arrivals) if theirs.spilled or has_rivals else {}
            keys |= theirs.requests
            spilled = entry.record.requests | keys if theirs.spilled else {}
            for run_id in self._earlier if has_rivals else ():
                if copy := await source.copy(self._store, self._key, run_id):
                    keys |= await self._requests([Arrival(copy, None)])
            if relation == Relation.LOSING:
                losers, harvest = await self._harvest(entry, survey, arrivals, keys)
            new_strays = await strays.stage(self._engine, entry, harvest.values())
            for run_id in losers:
                await self._engine.commits.cache.load(self._key, run_id)
            async with self._runs.rewriting(entry):
                entry.write(
                    PutRequest(*self._key, key, run_id)
                    for key, run_id in spilled.items()
                    if key not in theirs.requests and key not in new_strays
                )
                self._switch(entry, theirs, arrivals, losers, new_strays, keys)

    async def _harvest(
        self, entry: Entry, survey: Survey, arrivals: Sequence[Arrival], keys: dict[str, str]
    ) -> tuple[list[str], dict[str, tuple[pb.HistoryEvent, str]]]:
        """The runs that only our timeline has, and its requests that theirs has not."""
        winners = {arrival.run.run_id: arrival.run for arrival in arrivals}
        losers, found, began = [], {}, min(run.facts.started_at for run in winners.values())
        for run_id in reversed(await self._our_runs(entry, survey)):
            copy = await source.copy(self._store, self._key, run_id)
            run = restore(copy) if copy else None
            if run is None or run_id in self._earlier:
                continue
            if run_id not in winners:
                if self._expiry(run) <= began:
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
        arrivals: Sequence[Arrival],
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
        write(entry, arrivals, self._engine.domains.search_kinds)
        journal.relay(entry, self._source)
        if new_strays:
            journal.announce(entry)
