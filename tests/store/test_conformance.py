"""What every store must do. `pytest --store NAME` holds a database server to it."""

import asyncio
from collections import Counter

import pytest

from support import stores
from tenuto.env import MINUTE, Env
from tenuto.search.query import Query, Test
from tenuto.store import open_store
from tenuto.store import protocol as p
from tenuto.store.protocol import Batch, Outcome, acquire
from tenuto.wire import lanes, limits

START = (0, "")


def pytest_generate_tests(metafunc):
    name = metafunc.config.getoption("store")
    kinds = [name] if name else ["sqlite in memory", "sqlite", "sqlite on a slow disk"]
    if "store" in metafunc.fixturenames:
        metafunc.parametrize("store", kinds, indirect=True)


@pytest.fixture
async def store(request, tmp_path, monkeypatch):
    if "slow" in request.param:
        monkeypatch.setattr("tenuto.store.sqlite._SLOW_SYNC", 0)
    path = ":memory:" if "memory" in request.param else tmp_path / "t.db"
    url = stores.chosen.emptied() if stores.chosen else f"sqlite:///{path}"
    opened = await open_store(url, Env())
    yield opened
    await opened.close()


@pytest.fixture
async def write(store):
    epoch = (await acquire(store, [0]))[0]

    async def commit(*writes):
        assert await store.commit([Batch(0, epoch, list(writes))]) == [Outcome.COMMITTED]

    return commit


def run(id, wake_at=1, data=b"state"):
    return p.PutRun(id, 0, "d", "w", wake_at, data)


def test_the_shard_hash_is_stable():
    assert [p.shard_of("d", id, 256) for id in ("", "order-17", "é")] == [5, 115, 84]


async def test_a_deposed_owner_changes_nothing_and_its_neighbours_commit(store):
    old = await acquire(store, [0, 1])
    assert (await acquire(store, [0]))[0] > old[0]
    outcomes = await store.commit([Batch(0, old[0], [run("a")]), Batch(1, old[1], [run("b")])])
    assert outcomes == [Outcome.FENCED, Outcome.COMMITTED]
    assert [wake.run_id for wake in await store.wakeups(START, 9, 9)] == ["b"]


async def test_of_two_claims_on_one_epoch_one_wins(store):
    seen = {shard: claim.epoch for shard, claim in (await store.claims()).items()}
    assert sorted(seen) == list(range(store.shards))
    a, b = await asyncio.gather(store.claim("a", seen), store.claim("b", seen))
    assert sorted([*a, *b]) == sorted(seen)
    assert await store.claims() == {
        shard: p.Claim(epoch, owner)
        for owner, won in (("a", a), ("b", b))
        for shard, epoch in won.items()
    }
    checks = [Batch(3, seen[3], []), Batch(4, (a | b)[4], [])]
    assert await store.commit(checks) == [Outcome.FENCED, Outcome.COMMITTED]


async def test_notes_are_replaced_deleted_and_found_by_prefix(store):
    for name, data in [("n/a", b"1"), ("n/b", b"2"), ("n_c", b""), ("n/a", b"3"), ("n/b", None)]:
        await store.put_note(name, data)
    assert (await store.notes("n/"), await store.notes("n_")) == ({"n/a": b"3"}, {"n_c": b""})


async def test_wakeups_and_backlogs_can_be_read_for_some_shards(store):
    for shard, epoch in (await acquire(store, range(4))).items():
        id = f"r{shard}"
        rows = [p.PutRun(id, shard, "d", id, 5, b""), p.Queued("q", 1, id, shard, "d", id, 0)]
        await store.commit([Batch(shard, epoch, rows)])
    for shards, ids in [({1, 3, 9}, ["r1", "r3"]), ({2}, ["r2"]), (set(), [])]:
        assert [each.run_id for each in await store.wakeups(START, 9, 2, shards)] == ids
        assert [each.run_id for each in await store.backlog("q", START, 2, shards)] == ids


async def test_a_dump_has_each_row_once(store, write):
    rows = [
        *(p.PutWorkflow("d", f"w{n}", b"1") for n in range(2100)),
        *(p.PutAttribute("r", "Tag", value, "d", 5) for value in ("x\0", "X")),
        *(p.PutAttribute("r", "Size", 2**62 + 1, "d", 5), p.PutAttribute("r", "Part", 0.1, "d", 5)),
        *(p.PutRequest("d", "w", "k", "r"), run("r"), p.PutPart("r", "k", b"2")),
        *(p.Chunk("b", 1, 2, b"3"), p.Queued("q", 1, "r", 0, "d", "w", 7), listing("r", 5)),
        *(p.BlobUse("d", "digest", id, b"5") for id in "ab"),
    ]
    await write(*rows)
    await store.put_blob_chunk(p.BlobKey("d", "digest"), 0, b"4", 8)
    rows += [p.Blob("d", "digest", False, 8), p.BlobChunk("d", "digest", 0, b"4")]
    for kind in p.DUMPED:
        assert Counter(await stores.rows(store, kind)) == Counter(
            r for r in rows if type(r) is kind
        )
    assert await store.listings(["gone", "r"]) == [listing("r", 5)]


async def test_names_go_on_after_a_row_that_is_gone(store, write):
    ids = [f"{letter}{n}" for letter in "aA\0é" for n in range(5)]
    await write(*(p.PutWorkflow(id[0], id, b"1") for id in ids), *map(run, ids))
    await write(*(listing(id, 5) for id in ids[::2]), p.PutAttribute(ids[1], "Tag", "x", "d", 0))
    listed = [p.Name("d", listing(id, 5).workflow_id, id) for id in ids[::2]]
    assert sorted(await store.names(p.Listing, None, 99)) == sorted(listed)
    for kind, names, delete in (
        (p.PutWorkflow, [p.Name(id[0], id) for id in ids], lambda n: p.DeleteWorkflow(*n[:2])),
        (p.PutRun, [p.Name("d", "w", id) for id in ids], lambda n: p.DeleteRun(n.run_id)),
    ):
        found = []
        while page := await store.names(kind, found[-1] if found else None, 4):
            assert len(page) == 4
            found += page
            await write(delete(page[-1]))
        assert sorted(found) == sorted(names)


async def test_a_refused_batch_leaves_nothing_and_its_neighbours_commit(store, write):
    await write(p.Chunk("b", 1, 2, b"first"))
    epoch = (await acquire(store, [0]))[0]
    # Cassandra does not look for a chunk that is there already, but has a limit on rows.
    data = bytes(16 * limits.MIB) if store.backend == "cassandra" else b"second"
    batches = [[run("a")], [run("bad"), p.Chunk("b", 1, 2, data)], [run("c")]]
    outcomes = await store.commit([Batch(0, epoch, writes) for writes in batches])
    assert outcomes == [Outcome.COMMITTED, Outcome.REFUSED, Outcome.COMMITTED]
    assert [wake.run_id for wake in await store.wakeups(START, 9, 9)] == ["a", "c"]
    assert [chunk.data for chunk in await store.history("b", 1, 3, 99)] == [b"first"]


async def test_a_read_during_a_commit_sees_all_of_it_or_none(store, write):
    """Or, on Cassandra, part of what is durable."""
    counts = range(501) if store.backend == "cassandra" else (0, 500)
    committing = asyncio.create_task(write(*(run(str(n)) for n in range(500))))
    while not committing.done():
        assert len(await store.wakeups(START, 9, 1000)) in counts
        await asyncio.sleep(0)
    await committing
    assert len(await store.wakeups(START, 9, 1000)) == 500


@pytest.mark.parametrize("id", ["w", "W ", "'; DROP TABLE runs; --", "a\0b", "é" * 500])
async def test_workflows_and_requests_are_found_by_their_exact_ids(store, write, id):
    await write(p.PutWorkflow("d", id, b"1"), p.PutRequest("d", id, id, "run"))
    await write(p.PutWorkflow("d", id, b"2"))
    assert (await store.workflow("d", id), await store.request("d", id, id)) == (b"2", "run")
    for domain, other in [("e", id), ("d", id.swapcase()), ("d", id[:-1])]:
        assert await store.workflow(domain, other) is None
        assert await store.request(domain, other, other) is None
    await write(p.DeleteWorkflow("d", id))
    assert await store.workflow("d", id) is None


async def test_a_run_is_deleted_with_its_parts_and_requests(store, write):
    await write(run("r", 5), p.PutPart("r", "a", b"1"), p.PutPart("r", "b", b""), run("kept"))
    await write(p.UpdateRun("r", b"new"), p.DeletePart("r", "a"), p.PutRequest("d", "w", "k", "r"))
    assert (await store.run("d", "w", "r"), await store.parts("r")) == ((5, b"new"), {"b": b""})
    assert await store.run("other", "w", "r") is None
    await write(p.DeleteRun("r"))
    assert (await store.run("d", "w", "r"), await store.parts("r")) == (None, {})
    assert await store.request("d", "w", "k") is None
    assert await store.run("d", "w", "kept")


async def test_history_is_read_by_range_and_size(store, write):
    chunks = [p.Chunk("b", first, first + 2, bytes(10)) for first in range(1, 30, 3)]
    await write(*chunks, p.Chunk("other", 1, 3, b"x"))
    assert await store.history("b", 5, 10, 999) == chunks[1:3]
    assert await store.history("b", 1, 31, 25) == chunks[:3]
    assert await store.history("b", 31, 40, 999) == []
    await write(p.DeleteBranch("b"))
    assert await store.history("b", 1, 31, 999) == []
    assert await store.history("other", 1, 2, 1)


async def test_a_whole_transaction_of_the_largest_payloads_fits(store, write):
    data = bytes(range(256)) * (limits.PAYLOAD_BYTES // 256)
    await write(*(p.Chunk("b", n, n, data) for n in range(1, 8)), p.PutPart("r", "k", data))
    assert [chunk.data for chunk in await store.history("b", 1, 8, 2**30)] == [data] * 7


async def test_wakeups_page_through_ties_and_follow_changes(store, write):
    await write(run("c", 5), run("a", 5), run("b", 5), run("d", 1), run("far", 2**62))
    await write(run("d", 6))
    first = await store.wakeups(START, 6, 2)
    rest = await store.wakeups(first[-1][:2], 6, 9)
    assert first + rest == [
        p.Wake(at, id, "d", "w") for at, id in zip((5, 5, 5, 6), "abcd", strict=True)
    ]


async def test_backlogs_are_separate_ordered_and_paged(store, write):
    rows = [p.Queued("q", position, "r", 0, "d", "w", 7) for position in range(1, 6)]
    await write(*reversed(rows), p.Queued("Q", 1, "r", 0, "d", "w", 0))
    await write(p.Dequeue("q", 2, "r"), p.Dequeue("q", 99, "r"))
    assert await store.backlog("q", START, 2) == [rows[0], rows[2]]
    assert await store.backlog("q", (3, "r"), 9) == rows[3:]
    assert await store.backlog_size("q") == 4
    assert [await store.next_backlog(after) for after in ("", "Q", "q")] == ["Q", "q", ""]


async def test_an_attributes_values_are_paged_in_order(store, write):
    await write(*(p.PutAttribute(v, "Tag", v, "d", 0) for v in "éaBc"))
    await write(
        p.PutAttribute("x", "Tag", "b", "other", 0), p.PutAttribute("x", "Not", "b", "d", 0)
    )
    assert await store.attribute_values("d", "Tag", "", 2) == ["B", "a"]
    assert await store.attribute_values("d", "Tag", "a", 9) == ["c", "é"]


async def test_a_domain_is_written_only_over_the_revision_before(store):
    assert await store.put_domain(p.DomainRow("1", "shop", 1, b"a"))
    assert not await store.put_domain(p.DomainRow("2", "shop", 1, b"taken"))
    assert not await store.put_domain(p.DomainRow("1", "shop", 3, b"skipped"))
    assert await store.put_domain(p.DomainRow("1", "store", 2, b"b"))
    assert not await store.put_domain(p.DomainRow("1", "store", 2, b"stale"))
    assert await store.domains() == [p.DomainRow("1", "store", 2, b"b")]


def listing(id, start_time):
    return p.Listing(
        id, 1, None, None, 1, None, b"", "d", "w", "T", "t", None, None, None, start_time, 1, b""
    )


async def test_search_sees_a_commit_at_once_and_pages_through_ties(store, write):
    attribute = [p.PutAttribute(id, "Size", size, "d", 5) for id, size in (("a", 1), ("b", 2))]
    await write(listing("a", 5), listing("b", 5), listing("c", 9), *attribute)
    first = await store.search("d", Query(), None, 2, 10**6, MINUTE)
    rest = await store.search("d", Query(), first.more_after, 2, 10**6, MINUTE)
    assert ([each.run_id for each in first.listings + rest.listings], rest.more_after) == (
        list("cba"),
        None,
    )

    await write(p.PutAttribute("a", "Size", 2, "d", 5), p.ClearAttributes("a"), p.DeleteRun("b"))
    await write(p.UpdateListing("a", 2, 2, 0, 2, 9, b"new"))
    (found,) = (
        await store.search("d", Query(Test("Size", "exists")), None, 9, 10**6, MINUTE)
    ).listings
    assert (found.run_id, found.close_time, found.details) == ("a", 2, b"new")
    assert await store.count("d", Query(Test("Size", "=", (1,))), MINUTE) == 0


async def test_an_attributes_kind_never_changes(store):
    await store.add_attribute_kinds({"A": 1})
    await store.add_attribute_kinds({"A": 2, "B": 3})
    assert await store.attribute_kinds() == {"A": 1, "B": 3}


async def test_workflow_ids_come_in_order_within_their_domain_and_range(store, write):
    ids = [lanes.PREFIX + name for name in ("a", "b", "bz", "bé", "b\U0001f600", "c")]
    await write(p.PutWorkflow("e", ids[2], b""), *(p.PutWorkflow("d", id, b"") for id in ids[::-1]))
    assert await store.workflow_ids("d", ids[0], ids[-1], 9) == ids[1:-1]
    assert await store.workflow_ids("d", ids[1], ids[-1], 2) == ids[2:4]


async def put_blob(store, key, now, chunks=6):
    for index in range(chunks):
        await store.put_blob_chunk(key, index, b"%d" % index, now)
    await store.seal_blob(key, now)


async def test_uses_of_a_blob_are_found_and_deleted_one_by_one(store, write):
    key, uses = p.BlobKey("d", "digest"), [p.BlobUse("d", "digest", id, b"") for id in "ab"]
    await write(*uses, p.BlobUse("e", "digest", "a", b""), p.BlobUse("d", "digest2", "a", b""))
    for use in uses:
        assert await store.has_blob_use(key)
        await store.delete_blob_use(use)
    assert not await store.has_blob_use(key) and len(await stores.rows(store, p.BlobUse)) == 2


async def test_a_blob_is_deleted_whole_unless_it_was_put_since(store):
    key, half, other = (p.BlobKey("d", name) for name in ("digest", "half", "other"))
    await put_blob(store, key, 10)
    await put_blob(store, other, 10, 1)
    await store.put_blob_chunk(half, 0, b"half", 10)
    assert await store.renew_blob(key, 20) and not await store.renew_blob(half, 20)
    assert [await store.delete_blob(each, 20) for each in (key, half)] == [False, False]
    assert await store.blob_chunk(key, 5, True) == b"5"
    assert [await store.delete_blob(each, 21) for each in (key, half, key)] == [True, True, False]
    assert [row.digest for row in await stores.rows(store, p.Blob)] == ["other"]
    assert [row.digest for row in await stores.rows(store, p.BlobChunk)] == ["other"]
    await put_blob(store, key, 30)
    assert await store.blob_chunk(key, 5, True) == b"5"


async def test_a_blob_that_is_put_while_it_is_being_deleted_is_whole(store):
    async def put_again(key, head_start):
        for _ in range(head_start):
            await store.blob_chunk(key, 0, True)
            await asyncio.sleep(0)
        if not await store.renew_blob(key, 30):
            await put_blob(store, key, 30)

    for head_start in range(12):
        await put_blob(store, key := p.BlobKey("d", f"digest{head_start}"), 10)
        await asyncio.gather(store.delete_blob(key, 20), put_again(key, head_start))
        assert b"".join([await store.blob_chunk(key, n, True) for n in range(6)]) == b"012345"


async def test_a_blob_shows_once_it_is_sealed_and_then_never_changes(store):
    key, chunk = p.BlobKey("d", "digest"), b"x" * limits.BLOB_CHUNK_BYTES
    for data in (b"first", chunk):
        await store.put_blob_chunk(key, 0, data, 1)
    assert await store.blob_chunk(key, 0, sealed=False) == chunk
    assert not await store.blob_chunk(key, 0, sealed=True) and not await store.renew_blob(key, 2)
    await store.seal_blob(key, 3)
    for index in (0, 1):
        await store.put_blob_chunk(key, index, b"late", 4)
    assert [await store.blob_chunk(key, index, sealed=True) for index in (0, 1)] == [chunk, None]
    assert await store.renew_blob(key, 5) and not await store.renew_blob(
        p.BlobKey("e", "digest"), 5
    )
