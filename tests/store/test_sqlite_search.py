import asyncio

import pytest

from support.clock import virtual_env
from tenuto.env import SECOND
from tenuto.search import attributes, parser
from tenuto.store import open_store
from tenuto.store.protocol import Batch, Outcome, PutWorkflow, SearchTimedOut, acquire
from tenuto.store.sqlite import SqliteStore
from tenuto.store.sqlite_translation import SqliteTranslation

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("", "listings_by_start"),
        ("CloseTime = missing AND WorkflowType = 'a'", "listings_by_status"),
        ("ExecutionStatus = 'failed'", "listings_by_status"),
        ("WorkflowType = 'a' AND StartTime > 5", "listings_by_type"),
        ("WorkflowType = 'a' AND WorkflowID = 'a'", "listings_by_id"),
        ("WorkflowType = 'a' AND RunID = 'a'", "sqlite_autoindex_listings_1"),
        ("CloseStatus = 0 AND CustomIntField = 1", "PRIMARY KEY"),
        ("CustomIntField > 1", "sqlite_autoindex_listings_1"),
        (" OR ".join(["RunID = 'a'"] * 9), "sqlite_autoindex_listings_1"),
        ("WorkflowID = 'a' OR WorkflowType = 'a'", "listings_by_id"),
    ],
)
async def test_a_first_page_comes_from_the_right_index(text, index):
    store = SqliteStore(":memory:", virtual_env())
    sql = SqliteTranslation("d", lambda *_: 0)
    page = sql.page(parser.parse(text, attributes.DEFAULTS), None, 10)
    plan = [row[-1] for row in store._writer.execute(f"EXPLAIN QUERY PLAN {page}", sql.values)]
    assert index in next(step for step in plan if step.startswith("SEARCH")), plan
    assert not any(step.startswith(("SCAN l", "SCAN a")) for step in plan), plan
    await store.close()


@pytest.mark.parametrize("ending", ["timeout", "caller leaves"])
async def test_an_endless_search_holds_up_no_commit_and_can_be_ended(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(SqliteTranslation, "count", lambda *_: ENDLESS)
    env = virtual_env()
    store = await open_store(f"sqlite:///{tmp_path}/t.db", env)
    counting = asyncio.ensure_future(store.count("d", None, SECOND))
    await env.clock.advance(0.5)
    batch = Batch(0, (await acquire(store, [0]))[0], [PutWorkflow("d", "w", b"")])
    assert await store.commit([batch]) == [Outcome.COMMITTED] and not counting.done()
    counting.cancel() if ending != "timeout" else await env.clock.advance(0.5)
    with pytest.raises(SearchTimedOut if ending == "timeout" else asyncio.CancelledError):
        await counting
    await store.close()
