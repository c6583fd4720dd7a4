"""Turns a commit's writes into mutations. All that Cassandra could refuse is refused here, since a
mutation in a journal must apply."""

from collections.abc import Iterator, Sequence
from typing import assert_never

import msgspec

from tenuto.store import protocol as p
from tenuto.store.cassandra import indexes, layout, records
from tenuto.store.cassandra.indexes import Index, Row
from tenuto.store.cassandra.layout import Keys, encode
from tenuto.store.cassandra.mutations import KEY_BYTES, VALUE_BYTES, Mutation, key
from tenuto.store.cassandra.records import Record
from tenuto.store.cassandra.session import Session, each
from tenuto.wire import lanes

_KEYED = (p.PutRun, p.DeleteRun, p.Listing, p.UpdateListing, p.ClearAttributes, p.PutAttribute)
_ORDER: dict[type, int] = {p.ClearAttributes: 0, p.DeleteRun: 2}  # Within a batch. The rest are 1.
_CHANGING = len(p.UpdateListing._fields)


def chunk_key(last_id: int) -> str:
    return f"{last_id:019d}"


def name_key(value: str, run_id: str) -> str:
    """It sorts by the value, whatever that holds."""
    return f"{value.encode().hex()} {run_id}"


def _fits(mutation: Mutation) -> bool:
    keys = 0
    for value in mutation.values:
        if type(value) is str:
            keys += len(value.encode())
        elif type(value) is bytes:
            if len(value) > VALUE_BYTES:
                return False
        elif not indexes.FIRST <= value <= indexes.LAST:
            return False
    return keys <= KEY_BYTES


def _is_key(run_id: str) -> bool:
    try:
        return len(key(run_id).encode()) <= KEY_BYTES
    except UnicodeError:
        return False


class Plan:
    """Of one commit."""

    def __init__(self, session: Session, writer: int) -> None:
        self.thinned: set[tuple[Index, int]] = set()
        """The buckets that it removes entries from."""

        self._session, self._writer = session, writer
        self._stamp = 0
        self._keys: dict[str, Keys] = {}
        self._taken: dict[str, list[Record]] = {}

    async def __call__(self, batches: Sequence[p.Batch], stamp: int) -> list[list[Mutation] | None]:
        self._stamp, self._keys, self._taken = stamp, {}, {}
        writes = [w for batch in batches for w in batch.writes if isinstance(w, _KEYED)]
        if run_ids := set(filter(_is_key, {write.run_id for write in writes})):
            found = await layout.read(self._session, run_ids, layout.KEYS)
            self._keys = {id: layout.decode_keys(own[layout.KEYS]) for id, own in found.items()}
        if deleted := list({w.run_id for w in writes if type(w) is p.DeleteRun} & run_ids):
            taken = await each(
                records.read(self._session, "requests", "WHERE id = ?", key(id)) for id in deleted
            )
            self._taken = dict(zip(deleted, taken, strict=True))

        # Rows of one timestamp have no order, so a run's keys are written once, by its last batch.
        stored, plans = dict(self._keys), list(map(self._batch, batches))
        last = {id: rows for rows, changed in filter(None, plans) for id in changed}
        for run_id, rows in last.items():
            rows += self._reindex(run_id, stored.get(run_id, Keys()), self._keys[run_id])
        return [plan and plan[0] for plan in plans]

    def _batch(self, batch: p.Batch) -> tuple[list[Mutation], dict[str, Keys]] | None:
        changed: dict[str, Keys] = {}
        ordered = sorted(batch.writes, key=lambda w: _ORDER.get(type(w), 1))
        try:
            rows = [row for write in ordered for row in self._write(write, changed)]
            if not all(map(_fits, rows)) or not all(map(self._can_index, changed.items())):
                return None
        except OverflowError, UnicodeError:
            return None
        self._keys |= changed
        return rows, changed

    def _can_index(self, run: tuple[str, Keys]) -> bool:
        return all(map(_fits, self._reindex(run[0], Keys(), run[1])))

    def _write(self, write: p.Write, changed: dict[str, Keys]) -> Iterator[Mutation]:
        stamp = self._stamp

        def keys(run_id: str) -> Keys:
            if run_id not in changed:
                changed[run_id] = msgspec.structs.replace(self._keys.get(run_id, Keys()))
            return changed[run_id]

        match write:
            case p.PutWorkflow(domain_id, workflow_id, data):
                yield records.put("workflows", key(domain_id, workflow_id), "", data, stamp)
                if workflow_id.startswith(lanes.PREFIX):
                    yield records.put("names", key(domain_id), workflow_id, b"", stamp)
            case p.DeleteWorkflow(domain_id, workflow_id):
                yield records.drop("workflows", key(domain_id, workflow_id), stamp)
                if workflow_id.startswith(lanes.PREFIX):
                    yield records.remove("names", key(domain_id), workflow_id, stamp)
            case p.PutRequest():
                id = key(*write[:3])
                yield records.put("requests", id, "", write.run_id.encode(), stamp)
                yield records.put("requests", key(write.run_id), id, b"", stamp)
                if write.run_id in self._taken:
                    self._taken[write.run_id].append(Record("", id, b"", stamp))
            case p.PutRun():
                keys(write.run_id).place = write[1:5]
                yield records.put("runs", key(write.run_id), layout.STATE, write.data, stamp)
            case p.UpdateRun(run_id, data):
                yield records.put("runs", key(run_id), layout.STATE, data, stamp)
            case p.DeleteRun(run_id):
                changed[run_id] = Keys()
                for table in ("runs", "parts", "requests"):
                    yield records.drop(table, key(run_id), stamp)
                for taken in self._taken.get(run_id, ()):  # One that a later run took stays.
                    yield records.drop("requests", taken.key, taken.stamp)
            case p.PutPart(run_id, name, data):
                yield records.put("parts", key(run_id), name, data, stamp)
            case p.DeletePart(run_id, name):
                yield records.remove("parts", key(run_id), name, stamp)
            case p.Chunk(branch, first_id, last_id, data):
                value = encode((first_id, data))
                yield records.put("history", key(branch), chunk_key(last_id), value, stamp)
            case p.DeleteBranch(branch):
                yield records.drop("history", key(branch), stamp)
            case p.Queued():
                row = Row(write.position, write.run_id, encode(write[3:]))
                yield from indexes.add(indexes.backlog(write.queue), row, self._writer, stamp)
            case p.Dequeue(queue, position, run_id):
                yield self._remove(indexes.backlog(queue), position, run_id)
            case p.Listing() | p.UpdateListing():
                own, id = keys(write.run_id), key(write.run_id)
                if isinstance(write, p.Listing):
                    own.listed = (*write[7:10], write.start_time)
                    yield records.put("runs", id, layout.FIXED, encode(write[_CHANGING:]), stamp)
                if own.listed:
                    own.close_status, changing = write.close_status, encode(write[1:_CHANGING])
                    yield records.put("runs", id, layout.CHANGING, changing, stamp)
            case p.ClearAttributes(run_id):
                keys(run_id).attributes = ()
            case p.PutAttribute(run_id, name):
                plain = int(write.value) if isinstance(write.value, bool) else write.value
                keys(run_id).attributes += ((name, plain, *write[3:]),)
            case p.BlobUse(domain_id, digest, id, data):
                yield records.put("blob_uses", key(domain_id, digest), id, data, stamp)
            case _:
                assert_never(write)

    def _reindex(self, run_id: str, old: Keys, new: Keys) -> Iterator[Mutation]:
        if new == old:
            return
        stamp, before, after = self._stamp, old.entries(), new.entries()
        yield records.put("runs", key(run_id), layout.KEYS, encode(new), stamp)
        for index, position in before.keys() - after.keys():
            yield self._remove(index, position, run_id)
        for (index, position), data in after.items() - before.items():
            yield from indexes.add(index, Row(position, run_id, data), self._writer, stamp)
        for id, value in old.names() - new.names():
            yield records.remove("names", id, name_key(value, run_id), stamp)
        for id, value in new.names() - old.names():
            yield records.put("names", id, name_key(value, run_id), value.encode(), stamp)

    def _remove(self, index: Index, position: int, run_id: str) -> Mutation:
        self.thinned.add((index, index.bucket(position)))
        return indexes.remove(index, position, run_id, self._stamp)
