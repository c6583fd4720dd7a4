"""Where a run is kept: four records in its partition of `runs`, and entries in indexes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from tenuto.search.attributes import Value
from tenuto.store.cassandra import indexes, records
from tenuto.store.cassandra.indexes import Index
from tenuto.store.cassandra.mutations import key
from tenuto.store.cassandra.session import Session, each
from tenuto.store.protocol import Listing
from tenuto.wire import attention

CHANGING, FIXED, KEYS, STATE = "changing", "fixed", "keys", "state"
"""The two halves of its listing, its `Keys`, and its data."""

INDEXED = (attention.ATTRIBUTE, "CadenceScheduleID")
"""The attributes that the product itself searches by."""

_IDS_AT_ONCE = 20


class Keys(msgspec.Struct, array_like=True):
    """All that a run is indexed by. A commit reads it, to learn which entries to remove."""

    place: tuple[int, str, str, int] | None = None  # Shard, domain, workflow id and wake-up.
    listed: tuple[str, str, str, int] | None = None  # Domain, workflow id, type and start time.
    close_status: int | None = None
    attributes: tuple[tuple[str, Value, str, int], ...] = ()  # As in `PutAttribute`.

    def entries(self) -> dict[tuple[Index, int], bytes]:
        found = {}
        if self.place:
            found[indexes.WAKEUPS, self.place[3]] = encode(self.place[:3])
        if self.listed:
            domain_id, workflow_id, workflow_type, start_time = self.listed
            values: list[tuple[str, str | int]] = [
                ("", ""),
                ("WorkflowID", workflow_id),
                ("WorkflowType", workflow_type),
                ("Closed", int(self.close_status is not None)),
            ]
            if self.close_status:  # Most runs complete, so the closed ones serve for those.
                values.append(("CloseStatus", self.close_status))
            found |= {(indexes.runs(domain_id, *each), start_time): b"" for each in values}
        for name, value, domain_id, start_time in self.attributes:
            if name in INDEXED:
                found[indexes.runs(domain_id, name, str(value)), start_time] = b""
        return found

    def names(self) -> set[tuple[str, str]]:
        """The partition in `names`, and the value, of each attribute that has no listing."""
        return {
            (key(domain_id, name), value)
            for name, value, domain_id, start_time in self.attributes
            if start_time == 0 and isinstance(value, str)
        }


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.decode
decode_keys = msgspec.msgpack.Decoder(Keys).decode


def listing(run_id: str, found: dict[str, bytes]) -> Listing | None:
    if CHANGING not in found or FIXED not in found:
        return None
    return Listing(run_id, *decode(found[CHANGING]), *decode(found[FIXED]))


async def read(session: Session, run_ids: Iterable[str], *keys: str) -> dict[str, dict[str, bytes]]:
    """Some records of each run. One that has none is given as empty."""
    by_id = {key(run_id): run_id for run_id in run_ids}
    ids, where = list(by_id), "WHERE id IN ? AND key IN ?"
    groups = (ids[at : at + _IDS_AT_ONCE] for at in range(0, len(ids), _IDS_AT_ONCE))
    found: dict[str, Any] = defaultdict(dict)
    for rows in await each(records.read(session, "runs", where, ids, keys) for ids in groups):
        for row in rows:
            found[by_id[row.id]][row.key] = row.data
    return found
