"""What a cluster gives another that asks for a workflow id."""

import msgspec

from tenuto.core import timelines
from tenuto.core.state import Era, WorkflowRecord
from tenuto.engine import saved
from tenuto.engine.cache import Key
from tenuto.engine.engine import Engine
from tenuto.replication.calls import Ask, Copy, Survey
from tenuto.store.protocol import Store

RUNS_AT_ONCE = 32
_decode_record = msgspec.msgpack.Decoder(WorkflowRecord).decode


async def runs_since(
    store: Store, key: Key, record: WorkflowRecord, eras: list[Era], limit: int = 2**62
) -> tuple[list[str], str]:
    """From the current run back to the one that was current at the last change that both have.

    With them comes the next one, if the limit has cut them short.
    """
    common = timelines.last_common(record.timeline.eras if record.timeline else [], eras)
    found, run_id = list[str](), record.current
    while run_id and len(found) < limit:
        if (row := await store.run(*key, run_id)) is None:
            return found, ""
        found.append(run_id)
        live = saved.decode_head(row[1]).live
        run_id = live.previous if live.born > common else ""
    return found, run_id


async def copy(store: Store, key: Key, run_id: str) -> Copy | None:
    if (row := await store.run(*key, run_id)) is None:
        return None
    parts = await store.parts(run_id) if saved.decode_head(row[1]).has_parts else {}
    return Copy(run_id, row[1], parts)


async def survey(engine: Engine, ask: Ask) -> Survey:
    key, store = (ask.domain_id, ask.workflow_id), engine.store
    async with engine.runs.still(key) as entry:
        data = await store.workflow(*key)
        record = _decode_record(data) if data else WorkflowRecord()
        wanted, earlier = ask.run_ids, ""
        if ask.eras is not None and record.timeline is not None:
            chain, earlier = await runs_since(store, key, record, ask.eras, RUNS_AT_ONCE)
            wanted = [*chain, *record.timeline.unsettled, *wanted]
        copies = [await copy(store, key, run_id) for run_id in dict.fromkeys(wanted)]
        await engine.runs.flush(entry)
    return Survey(record, [each for each in copies if each], earlier)
