"""What PostgreSQL and MySQL must do beyond the conformance suite: races, faults and limits."""

import asyncio
import itertools
import random
import re
import shlex
import traceback
from collections import Counter
from pathlib import Path

import pytest

from support import stores
from support.processes import free_port
from support.relay import Relay
from support.stores.local import PASSWORD
from support.stores.sql_fixtures import listing, name_in, only_on, until, writer
from tenuto.env import MILLISECOND, MINUTE, Env
from tenuto.search.query import IS_OPEN, All, Either, Not, Query, Test
from tenuto.store import connect, schema, sql_search
from tenuto.store import protocol as p
from tenuto.store.protocol import Batch, Outcome, StoreError
from tenuto.store.sql import pool, rows
from tenuto.store.sql.driver import Use
from tenuto.wire import limits
from tenuto.wire.limits import MIB

db = only_on("postgresql", "mysql")


async def test_the_steps_and_set_ups_side_by_side_arrive_at_the_same(db, opened):
    stepped, raced = db.fresh(), db.fresh()
    for change in itertools.chain(*schema.versions(db.scheme).values()):
        db.admin(db.quoting + change, name_in(stepped))
    nodes = await asyncio.gather(*(opened(raced) for _ in range(4)))
    assert db.catalog(name_in(stepped)) == db.catalog(name_in(raced)) != []
    assert db.admin("SELECT count(*) FROM tenuto_meta", name_in(raced)) == [(1,)]
    assert [len(await node.claims()) for node in nodes] == [p.SHARDS] * 4


async def test_a_set_up_that_was_cut_off_is_finished_by_the_next(db, opened):
    url = db.fresh()
    async with Relay(db.port) as relay:
        database = await connect(relay.instead(url) + "?sslmode=disable", Env())
        relay.room["up"] = 5000
        setting_up = asyncio.create_task(database.set_up())
        await until(lambda: relay.room["up"] == 0)
        await relay.cut()
        with pytest.raises(StoreError):
            await setting_up
        assert await database.schema_version() is None
        await database.close()
    assert await (await writer(await opened(url)))(listing("r")) is Outcome.COMMITTED


async def test_another_programs_database_is_left_alone(db, opened):
    url = db.fresh()
    db.admin("CREATE TABLE orders (id INT PRIMARY KEY)", name_in(url))
    before = db.catalog(name_in(url))
    with pytest.raises(StoreError, match="another program, such as orders"):
        await opened(url)
    assert db.catalog(name_in(url)) == before


async def test_errors_give_the_remedy_and_never_the_password(db, opened):
    url = db.emptied()
    for wrong, remedy in [
        (url.replace("open%20", "open%20wrong"), "user and password"),
        (db.url("missing"), "(?i)create"),
        (url.replace(f":{db.port}/", f":{free_port()}/"), "server is running"),
        (url + "?sslmode=sesame", "sslmode"),
        (url + "?sslmode=verify-full&sslrootcert=missing.pem", "ssl"),
    ]:
        with pytest.raises(StoreError, match=remedy) as caught:
            await opened(wrong)
        shown = "".join(traceback.format_exception(caught.value))
        assert "sesame" in PASSWORD and "sesame" not in shown and "\n" not in str(caught.value)


async def test_nothing_lands_after_a_claim_that_races_with_commits(db, opened):
    url = db.emptied()
    old, new = await opened(url), await opened(url)

    async def keep_writing(commit, branch):
        for n in itertools.count(1):
            if await commit(p.Chunk(branch, n, n, b"")) is Outcome.FENCED:
                return n - 1

    for round in range(25):
        writing = asyncio.create_task(keep_writing(await writer(old), branch := f"b{round}"))
        await asyncio.sleep(round / 5000)
        await p.acquire(new, range(p.SHARDS))
        seen = await new.history(branch, 1, 10**6, MIB)
        assert await writing == len(seen) and await new.history(branch, 1, 10**6, MIB) == seen


async def test_nodes_with_neighbouring_rows_commit_side_by_side(db, opened):
    url = db.emptied()

    async def work(node):
        commit = await writer(await opened(url), node)
        for n in range(30):
            id, earlier = f"{n:02}-{node}", f"{n - 1:02}-{node}"
            assert Outcome.COMMITTED is await commit(
                *(p.PutRun(id, node, "d", id, n, b""), listing(id), p.DeleteRun(earlier)),
                *(p.Queued("q", n, id, node, "d", id, 0), p.Dequeue("q", n - 1, earlier)),
                *(p.ClearAttributes(id), p.PutAttribute(id, "Tag", "x", "d", 1)),
            )

    await asyncio.gather(*map(work, range(4)))
    store = await opened(url)
    assert await store.backlog_size("q") == 4
    assert await store.count("d", Query(Test("Tag", "=", ("x",))), MINUTE) == 4


async def test_a_node_that_stops_in_mid_commit_loses_its_locks_and_its_commit(db, opened):
    url = db.emptied()

    def is_locked():
        free = "SELECT shard FROM shards WHERE shard = 0 FOR UPDATE SKIP LOCKED"
        return not db.admin(free, name_in(url))

    def chunks(branch):
        return [p.Chunk(branch, n, n, bytes(MIB)) for n in range(1, 4)]

    async with Relay(db.port) as relay:
        commit = await writer(await opened(relay.instead(url) + "?sslmode=disable"))
        successor = await opened(url)
        await commit(*chunks("a"))
        before = relay.passed["up"]
        await commit(*chunks("b"))
        relay.room["up"] = relay.passed["up"] - before - 5  # All but the word that commits.
        stopped = asyncio.create_task(commit(*chunks("c")))
        await until(is_locked)
        claiming = asyncio.create_task(p.acquire(successor, [0], "new"))
        await successor.put_note("alive", b"")
        assert (await successor.claims())[0].epoch == 1
        assert await claiming == {0: 2}
        relay.resume()
        with pytest.raises(StoreError):
            await stopped
        assert await commit() is Outcome.FENCED
    assert await successor.history("c", 1, 4, MIB) == []


async def test_a_commit_whose_answer_is_lost_is_reported_and_not_made_again(db, opened):
    url = db.emptied()
    async with Relay(db.port) as relay:
        store = await opened(relay.instead(url))
        commit = await writer(store)
        await commit(p.Chunk("a", 1, 1, b""))
        relay.room["down"] = 0
        doubtful = asyncio.create_task(commit(p.Chunk("b", 1, 1, b"")))
        await until(lambda: db.admin("SELECT count(*) FROM history", name_in(url)) == [(2,)])
        await relay.cut()
        with pytest.raises(StoreError):
            await doubtful
        assert len(await store.history("b", 1, 2, MIB)) == 1


async def test_every_call_ends_while_the_server_is_silent(db, opened, monkeypatch):
    async with Relay(db.port) as relay:
        store = await opened(relay.instead(db.emptied()))
        commit = await writer(store)
        relay.room["down"] = 0
        with monkeypatch.context() as patched:
            patched.setattr(pool, "PATIENCE", 0.5)
            calls = [commit(), commit(listing("r")), store.claims(), store.claim("", {1: 0})]
            calls += [store.count("d", Query(), 100 * MILLISECOND), store.put_note("n", b"")]
            calls += [store.workflow("d", str(n)) for n in range(600)]
            calls += [store.parts(str(n)) for n in range(20)]
            for error in await asyncio.gather(*calls, return_exceptions=True):
                assert isinstance(error, StoreError) and "did not answer" in str(error)
        await relay.cut()
        assert await commit(listing("s")) is Outcome.COMMITTED


async def test_reads_queue_for_as_long_as_the_server_answers(db, opened, monkeypatch):
    store, loop = await opened(db.emptied()), asyncio.get_running_loop()
    width, real_time, skipped = pool.SIZES[Use.READ], loop.time, 0
    connected = asyncio.Barrier(width)
    await asyncio.gather(
        *(store._pool.run(Use.READ, lambda _: connected.wait()) for _ in range(width))
    )

    async def slow(_):
        nonlocal skipped
        skipped += 0.1
        await asyncio.sleep(0)

    monkeypatch.setattr(loop, "time", lambda: real_time() + skipped)
    await asyncio.gather(*(store._pool.run(Use.READ, slow) for _ in range(200)))
    assert skipped > 2 * pool.PATIENCE


async def test_a_delete_that_took_too_long_gets_longer_the_next_time(db, opened, monkeypatch):
    store = await opened(db.emptied())
    commit = await writer(store)
    await commit(p.Chunk("b", 1, 1, b""))
    with monkeypatch.context() as patched:
        patched.setattr(pool, "PATIENCE", -1)
        with pytest.raises(StoreError, match="did not answer"):
            await commit(p.DeleteBranch("b"))
        assert await commit(p.DeleteBranch("b")) is Outcome.COMMITTED
    assert await store.history("b", 1, 2, MIB) == []


async def test_what_was_acknowledged_survives_a_kill_and_the_store_goes_on(db, opened):
    store = await opened(db.emptied())
    commit = await writer(store)
    await commit(p.PutWorkflow("d", "w", b"kept"))
    await asyncio.to_thread(db.kill)
    with pytest.raises(StoreError):
        await commit()
    await asyncio.to_thread(db.start)
    assert await store.workflow("d", "w") == b"kept" and await commit() is Outcome.COMMITTED


async def test_the_longest_names_fit_every_index(db, opened):
    store, rng = await opened(db.emptied()), random.Random(1)

    def text(length):
        letters = [*"\0\1" * 60, *map(chr, range(2, 128))]
        return "".join(rng.choices(letters, k=length))

    id, key = "tenuto-lane:" + text(limits.NAME_BYTES), "signal/" + text(limits.NAME_BYTES)
    name, start = rng.randbytes(500).hex(), "".join(map(chr, rng.sample(range(2**16, 2**17), 500)))
    writes = [
        *(p.PutWorkflow("d", id, b""), p.PutRequest("d", id, key, "r"), p.PutPart("r", key, b"")),
        *(p.PutRun("r", 0, "d", id, 1, b""), p.Queued(key, 1, "r", 0, "d", id, 0)),
        listing("r", workflow_id=id, workflow_type=key, task_list=key, cron_schedule=key),
        *(p.PutAttribute("r", name, start + end, "d", 1) for end in "cab"),
    ]
    assert await (await writer(store))(*writes) is Outcome.COMMITTED
    assert Counter([r for kind in p.DUMPED for r in await stores.rows(store, kind)]) == Counter(
        writes
    )
    assert await store.request("d", id, key) == "r" and not await store.request("d", id, key[:-1])
    assert await store.attribute_values("d", name, start + "a", 9) == [start + "b", start + "c"]


async def test_the_largest_commit_fits_and_is_dumped_in_bounded_pages(db, opened):
    store, data = await opened(db.emptied()), random.randbytes(2 * MIB)
    epoch = (await p.acquire(store, [0]))[0]
    batches = [[p.Chunk("b", n, n, data)] for n in range(1, 9)]
    batches += [[p.PutPart("r", "k", data * 7)], [p.Chunk("b", 2**63, 2**63, b"")]]
    outcomes = await store.commit([Batch(0, epoch, writes) for writes in batches])
    assert outcomes == [Outcome.COMMITTED] * 9 + [Outcome.REFUSED]
    assert await store.parts("r") == {"k": data * 7}
    pages = [len(page) async for page in store.dump(p.Chunk)]
    assert sum(pages) == 8 and max(pages) <= 4


async def test_a_request_goes_with_a_run_that_its_own_commit_deletes(db, opened):
    store = await opened(db.emptied())
    await (await writer(store))(p.PutRequest("d", "w", "k", "r"), p.DeleteRun("r"))
    assert await stores.rows(store, p.PutRequest) == []


async def test_slow_searches_hold_up_nothing_else_and_time_out(db, opened, monkeypatch):
    store = await opened(db.emptied())
    commit = await writer(store)
    endless = "SELECT sum(a.epoch + b.epoch + c.epoch + d.epoch + e.epoch) FROM " + ", ".join(
        f"shards {name}" for name in "abcde"
    )
    monkeypatch.setattr(sql_search.Translation, "count", lambda *_: endless)
    slow = asyncio.gather(
        *(store.count("d", Query(), 1000 * MILLISECOND) for _ in range(5)), return_exceptions=True
    )
    assert await commit(listing("r", domain_id="e")) is Outcome.COMMITTED
    assert len((await store.search("e", Query(), None, 9, MIB, MINUTE)).listings) == 1
    assert {type(error) for error in await slow} == {p.SearchTimedOut}


LONG = "x" * 199
TEXTS = ["", "a", "A", "a ", "ab", "é", "É", "\U0001f600", "%", "a\\", "?:v1'", "\1"]
TEXTS += [LONG, LONG + "a", LONG + "ab", LONG + "aa", LONG + "b"]
WHOLES = [-(2**63) + 1, -1, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1]
REALS = [-1e300, -0.5, 0.0, 5e-324, 1.5, 2.0, float(2**53), 1e300]
PATTERNS = ["a%", "_%", "__%", "É%", "%B%", "\\%%", "a\\\\%", "_ %", LONG + "A_%"]
STORED = {"Text": TEXTS, "Whole": WHOLES, "Real": REALS}
ASKED = dict.fromkeys(("Text", "WorkflowID", "WorkflowType", "CronSchedule"), TEXTS)
ASKED |= dict.fromkeys(("Whole", "StartTime", "CloseTime"), WHOLES + REALS[1:-1])
ASKED |= {"Real": [*REALS, -0.0], "CloseStatus": [0, 1], "IsCron": [0, 1]}


def any_filter(rng, depth=0):
    if depth < 2 and rng.random() < 0.4:
        return rng.choice([All, Either])(tuple(any_filter(rng, depth + 1) for _ in range(2)))
    name = rng.choice(list(ASKED))
    operator = rng.choice(["=", "=", "<", "<=", ">", ">=", "in", "between", "exists", "like"])
    if operator == "like" and ASKED[name] is TEXTS:
        test = Test(name, "like", (rng.choice(PATTERNS),))
    else:
        operator = operator.replace("like", "=")
        count = {"in": 3, "between": 2, "exists": 0}.get(operator, 1)
        test = Test(name, operator, tuple(rng.choices(ASKED[name], k=count)))
    return Not(test) if rng.random() < 0.2 else test


@pytest.mark.parametrize("few", [10**5, 0])
async def test_random_queries_get_the_answers_that_sqlite_gives(db, opened, monkeypatch, few):
    monkeypatch.setattr(sql_search, "_FEW", few)
    rng, writes = random.Random(few), []
    for id in map(str, range(40)):
        texts = {
            name: rng.choice(TEXTS[:-6] + TEXTS[-5:]) for name in ("workflow_id", "workflow_type")
        }
        status, at = rng.choice([None, 0, 1]), rng.choice(WHOLES)
        ending = (
            {} if status is None else {"close_status": status, "close_time": rng.choice(WHOLES)}
        )
        writes.append(
            listing(id, at, cron_schedule=rng.choice([None, "a", "É"]), **texts, **ending)
        )
        for name, values in STORED.items():
            some = set(rng.sample(values, rng.randrange(3))) - {"\1"}
            writes += [p.PutAttribute(id, name, value, "d", at) for value in some]
    both = await opened(db.emptied()), await opened("sqlite:///:memory:")

    async def answers(store, query):
        found, after = [], None
        while not found or after:
            listings, after = await store.search("d", query, after, 11, MIB, MINUTE)
            found.append(listings)
        return found, await store.count("d", query, MINUTE)

    for store in both:
        await (await writer(store))(*writes)
    for _ in range(150):
        query = Query(any_filter(rng), rng.choice(list(ASKED)), rng.random() < 0.5)
        assert await answers(both[0], query) == await answers(both[1], query), str(query)


async def test_a_page_token_of_another_query_is_no_failure(db, opened):
    store = await opened(db.emptied())
    await (await writer(store))(listing("r"))
    for order, key in [("StartTime", "text"), ("WorkflowID", 7), ("Tag", 0.5), ("CloseTime", None)]:
        found = await store.search("d", Query(order_by=order), p.Place(key, ""), 9, MIB, MINUTE)
        assert found.listings == []


async def test_work_does_not_grow_with_tables_whose_statistics_are_stale(db, opened):
    url, count = db.fresh(), 4000
    store = await opened(url)
    commit = await writer(store)

    def rows_of(n, domain="d"):
        id, status = f"r{n:05}", None if n % 2 else 0
        return [
            *(p.PutWorkflow(domain, id, b""), p.PutRequest(domain, id, "k", id)),
            *(p.PutRun(id, 0, domain, id, 5, b""), p.PutPart(id, "k", b"")),
            *(p.Chunk("long", n, n, b""), p.Queued("q", n, id, 0, domain, id, 0)),
            listing(id, n, domain_id=domain, workflow_type=f"t{n % 500}", close_status=status),
            *(p.PutAttribute(id, "Size", n, domain, n), p.PutAttribute(id, "Tag", "x", domain, n)),
        ]

    async def steps(n):
        id = f"r{n:05}"
        yield await store.workflow("d", id), await store.request("d", id, "k")
        yield await store.run("d", id, id), await store.parts(id), await store.listings([id])
        yield await store.history("long", n, n + 3, MIB), await store.next_backlog("q")
        yield await store.wakeups((5, id), 9, 3), await store.backlog("q", (n, id), 3, {0})
        for where in [
            *(All(()), IS_OPEN, Test("CloseStatus", "=", (0,)), Test("RunID", "=", (id,))),
            *(Test("WorkflowID", "=", (id,)), Test("WorkflowType", "=", ("t1",))),
            *(Test("Tag", "=", ("x",)), Test("Size", "=", (n,)), Test("Size", "<", (5,))),
        ]:
            for after in (None, p.Place(n, id)):
                yield await store.search("d", Query(where), after, 3, MIB, MINUTE)
        yield await commit(
            *(p.UpdateRun(id, b"1"), p.UpdateListing(id, 2, 2, 0, 2, 9, b"")),
            *(p.ClearAttributes(id), p.Dequeue("q", n, id), p.DeletePart(id, "k")),
            *(p.DeleteRun(f"r{n + 1:05}"), p.DeleteWorkflow("d", id), p.DeleteBranch(id)),
        )

    await commit(*rows_of(count, "other"))
    db.freeze_statistics(name_in(url), [table.name for table in rows.TABLES.values()])
    assert [each async for each in steps(count + 9)][-1] is Outcome.COMMITTED  # Plans are made.
    await commit(*itertools.chain(*map(rows_of, range(count))))
    before = await db.rows_read(store)
    assert [each async for each in steps(count // 2)][-1] is Outcome.COMMITTED
    assert 20 < await db.rows_read(store) - before < count // 4


async def test_the_manuals_commands_give_a_store_that_a_server_sets_up(db, processes):
    manual = (Path(__file__).parents[2] / "docs/stores.md").read_text()
    blocks = re.findall(r"```sh\n(.*)\n(.*)\n```", manual)
    ((create, serve),) = (map(shlex.split, block) for block in blocks if db.scheme in block[1])
    for statements in create[2::2]:  # The tests have a user of that name already.
        db.admin(statements.replace("tenuto", "reader"))
    url = serve[-1].replace("tenuto", "reader").replace("db.example.com", f"127.0.0.1:{db.port}")
    url = url.replace("=require", "=prefer")
    server = await processes.spawn(*serve[1:-1], url, "--port", "0", until="Serving")
    assert processes.run("schema", "version", TENUTO_STORE=url).stdout == "0.1\n"
    assert "secret" in url and "secret" not in server.log.read_text()
