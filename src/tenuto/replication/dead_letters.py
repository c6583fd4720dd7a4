"""The workflow ids that could not be taken from another cluster, so that its stream could go on.

Like the log, the queue is a backlog under a reserved name. Merging one asks for it again.
"""

import logging
from enum import IntEnum

from tenuto.engine.cache import NO_RUN, Key
from tenuto.engine.engine import Engine
from tenuto.store.protocol import Dequeue, Queued
from tenuto.wire import limits
from tenuto.wire.errors import Internal
from tenuto.wire.replication import DeadLetter

log = logging.getLogger(__name__)


class Cause(IntEnum):
    OTHER = 0
    DOMAIN = 1
    HISTORY = 2
    BLOB = 3
    STORE = 4
    SIZE = 5


_WORDS = {
    Cause.OTHER: "Its state could not be read. See the server's log.",
    Cause.DOMAIN: "This cluster has another domain of that name.",
    Cause.HISTORY: "Its history has a gap at the source.",
    Cause.BLOB: "One of its blobs is damaged at the source.",
    Cause.STORE: "This cluster's store refused it.",
    Cause.SIZE: "Its state is too large for one message.",
}


class Unfit(Internal):
    """Trying again will not help until somebody has mended something."""

    def __init__(self, cause: Cause, detail: str = "") -> None:
        super().__init__(f"{_WORDS[cause]} {detail}".strip())
        self.cause = cause


def queue(source: str) -> str:
    return f" dead/{source}"


async def park(engine: Engine, source: str, key: Key, run_ids: list[str], why: Unfit) -> None:
    log.error("Cannot replicate from %s: %s", source, why, extra={"workflow_id": key[1]})
    entry, now = await engine.runs.record(key), engine.env.clock.now()
    for run_id in run_ids or [NO_RUN]:
        if (mark := f"{queue(source)}/{run_id}") not in entry.logged:
            entry.logged |= {mark}
            position = now + engine.env.random.randrange(1000)  # Apart from others of this instant.
            entry.write([Queued(queue(source), position, run_id, entry.shard, *key, why.cause)])
    await engine.runs.flush(entry)


async def remove(engine: Engine, source: str, letter: DeadLetter) -> None:
    entry = await engine.runs.record((letter.domain_id, letter.workflow_id))
    entry.logged -= {f"{queue(source)}/{letter.run_id}"}
    entry.write([Dequeue(queue(source), letter.id, letter.run_id)])
    await engine.runs.flush(entry)


async def read(
    engine: Engine, source: str, after: DeadLetter | None, limit: int
) -> list[DeadLetter]:
    cursor = (after.id, after.run_id) if after else (0, "")
    return [
        DeadLetter(
            row.position,
            row.domain_id,
            domain.name if (domain := engine.domains.by_id.get(row.domain_id)) else "",
            row.workflow_id,
            row.run_id,
            _WORDS[Cause(row.item_id)],
        )
        for row in await engine.store.backlog(queue(source), cursor, limit)
    ]


async def has_any(engine: Engine, source: str, domain_id: str) -> bool:
    after = None
    while letters := await read(engine, source, after, limits.PAGE_RUNS):
        if any(letter.domain_id == domain_id for letter in letters):
            return True
        after = letters[-1]
    return False
