import asyncio
import random

import pytest

from support.clock import virtual_env
from tenuto.env import SECOND
from tenuto.search import attributes, parser
from tenuto.store import open_store, sql_search, sqlite_translation
from tenuto.store.protocol import (
    Batch,
    Listing,
    Outcome,
    PutAttribute,
    PutWorkflow,
    SearchTimedOut,
    acquire,
)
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


def some_runs(rng):
    """Start times tie. Values mostly rise or fall with them, and a run has none, one or several."""
    slope = rng.choice([1, -1])
    for n in range(300):
        run_id, at, domain = f"{rng.getrandbits(64):016x}", n // 3, rng.choice("dddddde")
        status = rng.choice([None, 0, 0, 0, 1])
        names = (f"w{n}", rng.choice("aaab"), "tasks", None, None, None)
        yield Listing(run_id, at, None, status, 1, None, b"", domain, *names, at, at, b"")
        yield PutAttribute(run_id, "CustomKeywordField", rng.choice("xxy"), domain, at)
        usual = [(slope * n + i) % 300 for i in range(rng.choice([0, 1, 1, 1, 3]))]
        for value in [rng.randrange(300)] if rng.random() < 0.05 else usual:
            yield PutAttribute(run_id, "CustomIntField", value, domain, at)


def some_query(rng):
    low, high = sorted(rng.sample(range(300), 2))
    listed = ", ".join(map(str, range(low, high + 1, 2)))
    ranges = [f"< {high}", f">= {low}", f"BETWEEN {low} AND {high}", f"IN ({listed})", "!= missing"]
    others = [
        f"CustomIntField > {low}",
        f"CustomIntField != {low}",
        f"StartTime < {high // 3}",
        f"StartTime >= {low // 3}",
        "CustomKeywordField = 'x'",
        "CustomKeywordField > 'x'",
        "WorkflowType = 'a'",
        "CloseStatus = 0",
        "CloseTime = missing",
        "(WorkflowType = 'b' OR WorkflowID = 'w7')",
    ]
    terms = [f"CustomIntField {rng.choice(ranges)}", *rng.sample(others, rng.randrange(3))]
    return f"{' AND '.join(terms)} ORDER BY StartTime {rng.choice(['ASC', 'DESC'])}"


@pytest.mark.parametrize("few", [20, 60, 1000])
async def test_pages_are_the_same_whichever_plan_finds_a_range(monkeypatch, few):
    async def pages(query, limit):
        found = [await store.search("d", query, None, limit, 2**20, SECOND)]
        while after := found[-1][1]:
            found.append(await store.search("d", query, after, limit, 2**20, SECOND))
        return found

    def pick(*args):
        picks.append(real_pick(*args))
        return picks[-1]

    rng, store = random.Random(few), SqliteStore(":memory:", virtual_env())
    picks, real_pick = [], SqliteTranslation._pick
    await store.commit([Batch(0, (await acquire(store, [0]))[0], list(some_runs(rng)))])
    monkeypatch.setattr(SqliteTranslation, "_pick", pick)
    monkeypatch.setattr(sqlite_translation, "_SAMPLE", 5)
    monkeypatch.setattr(sql_search, "_FEW", few)
    for _ in range(40):
        text, limit = some_query(rng), rng.choice([2, 7, 20])
        query = parser.parse(text, attributes.DEFAULTS)
        with monkeypatch.context() as plain:
            plain.setattr(SqliteTranslation, "_range_to_pick_from", lambda *_: None)
            expected = await pages(query, limit)
        assert await pages(query, limit) == expected, text
    assert sum(map(bool, picks)) > 10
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
