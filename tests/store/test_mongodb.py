"""What is particular to MongoDB. Most of it needs `--store mongodb`."""

import asyncio
import contextlib
import json
import signal
import traceback
import typing

import msgspec
import pytest

from support import stores
from support.processes import freeze
from support.stores import mongodb
from tenuto.env import MILLISECOND, MINUTE, SECOND, Env
from tenuto.search.query import IS_OPEN, Query, Test
from tenuto.store import connect, open_store, schema
from tenuto.store import protocol as p
from tenuto.store.mongodb import changes, commits, records, replica_set
from tenuto.store.protocol import Batch, Outcome, StoreError, acquire
from tenuto.wire.limits import MIB

COMMITTED, FENCED, REFUSED = Outcome


@pytest.fixture
def mongo(request):
    if request.config.getoption("store") != "mongodb":
        pytest.skip("It needs --store mongodb.")
    return stores.chosen


@pytest.fixture
async def opened():
    async with contextlib.AsyncExitStack() as stack:

        async def open_one(url, how=open_store):
            store = await how(url, Env())
            stack.push_async_callback(store.close)
            return store

        yield open_one


@pytest.fixture
async def pair(mongo, opened):
    url = mongo.emptied()
    return await opened(url), await opened(url)


@contextlib.contextmanager
def impatient():
    """For calls that are bound to time out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replica_set.ReplicaSet.trying.__wrapped__, "__defaults__", (SECOND,))
        patch.setattr(commits, "PATIENCE", SECOND)
        yield


def put(id, data=b"1"):
    return p.PutWorkflow("d", id, data)


async def ids(store):
    return await store.workflow_ids("d", "", "~", 10_000)


@pytest.mark.parametrize(
    "command",
    [
        {"drop": "runs"},
        {"dropIndexes": "runs", "index": "by_wake"},
        {"update": "runs", "updates": []},
        {"collMod": "runs", "create": "runs"},
        {"create": "view", "viewOn": "runs", "pipeline": []},
        {"create": "capped", "capped": True, "size": 1},
        {
            "createIndexes": "a",
            "indexes": [{"name": "t", "key": {"t": 1}, "expireAfterSeconds": 1}],
        },
        {"insert": "notes", "documents": [{"data": "twice"}]},
        {},
        "create",
    ],
)
def test_a_schema_file_may_only_create(command):
    with pytest.raises(StoreError, match="may only create collections, indexes and documents"):
        changes.parse(json.dumps([{"create": "fine"}, command]))


def test_each_collection_has_a_record_with_the_fields_of_its_indexes():
    snapshot = changes.parse(schema.snapshot("mongodb"))
    created = [each.create for each in snapshot if isinstance(each, changes.Create)]
    assert created == list(records.COLLECTIONS)
    for change in snapshot:
        for index in getattr(change, "indexes", ()):
            for path in index.key:
                kind = records.COLLECTIONS[change.create_indexes]
                for name in path.split("."):
                    kind = typing.get_type_hints(kind)[name]
                    kind = (*typing.get_args(kind), kind)[0]


async def test_what_is_written_fits_the_records(mongo, server):
    attributes = {"indexed_fields": {"CustomBoolField": {"data": b"true"}}}
    await server.start(search_attributes=attributes)
    await server.raw.put_blob_chunk(p.BlobKey("d", "x"), 0, b"", 1)
    db, seen = mongo.database(mongo._shared), set()
    for name, record in records.COLLECTIONS.items():
        for document in db[name].find():
            assert msgspec.convert(document, record) == document
            seen.add(name)
    assert seen >= {"tenuto", "shards", "runs", "history", "backlog", "listings", "blobs"}


def contents(db):
    return {
        name: (
            db[name].index_information(),
            db[name].find({}, {"reads": 0}, sort=[("_id", 1)]).to_list(),
        )
        for name in db.list_collection_names()
    }


async def test_the_steps_and_set_ups_side_by_side_arrive_at_the_same(mongo, opened):
    stepped, raced = mongo.fresh(), mongo.fresh()
    database = await opened(stepped, connect)
    for version, files in schema.versions("mongodb").items():
        await database.migrate(version, files)
    mongo.database(raced).create_collection("tenuto")  # As an interrupted one leaves it.
    nodes = await asyncio.gather(*(opened(raced) for _ in range(4)))
    assert [len(await node.claims()) for node in nodes] == [p.SHARDS] * 4
    assert contents(mongo.database(stepped)) == contents(mongo.database(raced))

    step = [{"create": "extra"}, {"insert": "extra", "documents": [{"_id": 1}]}]
    with pytest.raises(StoreError, match="the command 'drop'"):
        await database.migrate("0.99", [json.dumps(step), '[{"drop": "runs"}]'])
    assert contents(mongo.database(stepped)) == contents(mongo.database(raced))
    for version in ("0.99", "0.99", "0.98"):
        await database.migrate(version, [json.dumps(step)])
    assert await database.schema_version() == "0.99"
    assert mongo.database(stepped).extra.find().to_list() == [{"_id": 1}]


async def test_another_programs_database_is_left_alone(mongo):
    url = mongo.fresh()
    mongo.database(url).orders.insert_one({})
    with pytest.raises(StoreError, match="another program"):
        await open_store(url, Env())
    assert mongo.database(url).list_collection_names() == ["orders"]


async def test_a_standalone_server_is_refused_with_the_remedy(mongo, tmp_path):
    with contextlib.closing(mongodb.Mongod(tmp_path / "alone")) as alone:
        mongodb.until(alone.hello)
        with pytest.raises(StoreError, match=r"not a replica set.*--replSet.*rs\.initiate"):
            await open_store(f"mongodb://{alone.address}/tenuto", Env())


async def test_a_replica_set_that_can_lose_writes_is_refused(mongo):
    def journal(is_on):
        config = mongo.root.admin.command("replSetGetConfig")["config"]
        config |= {"version": config["version"] + 1, "writeConcernMajorityJournalDefault": is_on}
        mongo.root.admin.command("replSetReconfig", config)

    journal(False)
    try:
        with pytest.raises(StoreError, match="can lose writes"):
            url = f"mongodb://root:{mongodb.PASSWORD}@{mongo.mongod.address}/x?authSource=admin"
            await open_store(url, Env())
    finally:
        journal(True)


async def test_errors_give_the_remedy_and_never_the_password(mongo):
    url, secret = mongo.fresh(), mongodb.PASSWORD
    host, _, name = url.rpartition("/")
    for wrong, remedy in [
        (url.replace(secret, f"{secret}x"), "Check the user and the password"),
        (f"{host}/other?authSource={name}", "readWrite on other"),
        (url.replace(secret, f"{secret}%x"), "not a usable MongoDB URL"),
        (f"{url}?replicaSet=other", "Check that it has a primary"),
        (host, "names no database"),
    ]:
        hurry = impatient() if "primary" in remedy else contextlib.nullcontext()
        with hurry, pytest.raises(StoreError, match=remedy) as caught:
            await open_store(wrong, Env())
        assert secret not in "".join(traceback.format_exception(caught.value))


async def test_a_url_cannot_weaken_reads_or_writes(mongo, opened):
    weak = "?w=1&journal=false&readPreference=secondary&readConcernLevel=local"
    db = (await opened(mongo.emptied() + weak, connect))._server.db
    assert db.write_concern.document == {"w": "majority", "j": True}
    assert (db.read_preference.mongos_mode, db.read_concern.level) == ("primary", "majority")


async def test_nothing_lands_after_a_claim_that_races_with_commits(pair):
    old, new = pair

    async def commit_until_fenced(round, epoch):
        for n in range(10_000):
            if await old.commit([Batch(0, epoch, [put(f"{round}-{n}")])]) == [FENCED]:
                return n

    total = 0
    for round in range(15):
        writing = asyncio.create_task(commit_until_fenced(round, (await acquire(old, [0]))[0]))
        await asyncio.sleep(round / 500)
        assert await acquire(new, [0])
        seen = len(await ids(new))
        total += await writing
        assert seen == total == len(await ids(new))


async def test_a_stopped_nodes_transaction_is_ended_by_a_claim(pair, monkeypatch):
    old, new = pair
    stopped, resumed, write = asyncio.Event(), asyncio.Event(), commits.Committer._write

    async def write_and_stop(self, batches, session):
        outcomes = await write(self, batches, session)
        if not stopped.is_set():
            stopped.set()
            await resumed.wait()
        return outcomes

    monkeypatch.setattr(commits.Committer, "_write", write_and_stop)
    monkeypatch.setattr(commits, "PATIENCE", 50 * SECOND)
    stale = Batch(0, (await acquire(old, [0]))[0], [put("w", b"old"), put("only old")])
    committing = asyncio.create_task(old.commit([stale]))
    await stopped.wait()
    await old.put_note("lease", b"not held up")
    epoch = (await acquire(new, [0]))[0]  # MongoDB alone would wait for longer than a claim does.
    assert await new.commit([Batch(0, epoch, [put("w", b"new")])]) == [COMMITTED]
    resumed.set()
    assert await committing == [FENCED]
    assert (await ids(new), await new.workflow("d", "w")) == (["w"], b"new")


async def test_conflicting_uploads_of_one_blob_all_succeed(pair):
    key = p.BlobKey("d", "digest")
    await asyncio.gather(*(s.put_blob_chunk(key, n, b"%d" % n, 1) for s in pair for n in range(6)))
    await pair[0].seal_blob(key, 2)
    assert b"".join([await pair[1].blob_chunk(key, n, True) for n in range(6)]) == b"012345"


async def test_a_commit_may_exceed_a_message_and_a_document_too_large_fails_alone(pair):
    store, _ = pair
    epoch, data = (await acquire(store, [0]))[0], bytes(10 * MIB)
    large = [p.PutPart("r", key, data) for key in "abcde"]
    assert await store.commit([Batch(0, epoch, large)]) == [COMMITTED]
    assert await store.parts("r") == dict.fromkeys("abcde", data)
    for size in (16 * MIB, 17 * MIB):
        rows = [put(f"a{size}"), put("huge", bytes(size)), put(f"b{size}")]
        outcomes = await store.commit([Batch(0, epoch, [row]) for row in rows])
        assert outcomes == [COMMITTED, REFUSED, COMMITTED]
    assert len(await ids(store)) == 4


async def test_history_whose_deletion_failed_is_hidden_and_goes_with_the_next(mongo, pair, caplog):
    store, other = pair
    epoch, db = (await acquire(store, [0]))[0], mongo.database(mongo._shared)
    chunks = [p.Chunk(branch, n, n, b"x") for branch in "abc" for n in range(1, 200)]
    await store.commit([Batch(0, epoch, chunks)])
    with failing(mongo, "delete", errorCode=8):
        await store.commit([Batch(0, epoch, [p.DeleteBranch("a")])])
        while "left for the next deletion" not in caplog.text:
            await asyncio.sleep(0.01)
    assert db.history.count_documents({}) == len(chunks) and not await store.history("a", 1, 9, 9)
    assert {chunk.branch for chunk in await stores.rows(other, p.Chunk)} == {"b", "c"}
    await other.commit([Batch(0, (await acquire(other, [0]))[0], [p.DeleteBranch("b")])])
    await asyncio.to_thread(mongodb.until, lambda: not db.dead_branches.find_one())
    assert db.history.distinct("_id.branch") == ["c"]


async def test_a_commit_too_large_for_the_cache_is_split(mongo, pair):
    store, _ = pair
    epoch = (await acquire(store, [0]))[0]
    with failing(mongo, "commitTransaction", 2, errorCode=388):
        outcomes = await store.commit([Batch(0, epoch, [put(id)]) for id in "abc"])
    assert (outcomes, await ids(store)) == ([REFUSED, COMMITTED, COMMITTED], ["b", "c"])


@contextlib.contextmanager
def failing(mongo, command, times=1, **data):
    data["failCommands"] = [command]
    mongo.root.admin.command("configureFailPoint", "failCommand", mode={"times": times}, data=data)
    try:
        yield
    finally:
        mongo.root.admin.command("configureFailPoint", "failCommand", mode="off")


async def test_a_doubtful_commit_is_reported_and_not_made_again(mongo, pair):
    store, _ = pair
    batch = Batch(0, (await acquire(store, [0]))[0], [p.Chunk("b", 1, 1, b"once")])
    unconfirmed = {"code": 64, "errmsg": "waiting for replication timed out"}
    with (
        failing(mongo, "commitTransaction", 9, writeConcernError=unconfirmed),
        pytest.raises(StoreError, match="could not commit"),
    ):
        await store.commit([batch])
    assert await store.history("b", 1, 2, 9) == batch.writes


async def test_a_slow_search_times_out(mongo, pair):
    with (
        failing(mongo, "aggregate", blockConnection=True, blockTimeMS=1000),
        pytest.raises(p.SearchTimedOut),
    ):
        await pair[0].count("d", Query(), 300 * MILLISECOND)


async def test_common_reads_examine_little_more_than_they_return(mongo, pair):
    store, rows = pair[0], []
    for n in range(600):
        id, status = f"r{n:03}", None if n < 20 else 0
        changing = (id, 1, status, status, 1, None, b"")
        rows += [p.Listing(*changing, "d", id, f"T{n % 20}", "t", None, None, None, n, n, b"")]
        rows += [p.PutAttribute(id, "Tag", f"v{n % 20}", "d", n), p.PutRun(id, 0, "d", id, n, b"")]
        rows += [p.Queued("q", n, id, 0, "d", id, 0), p.Chunk(id, 1, 1, b"")]
    await store.commit([Batch(0, (await acquire(store, [0]))[0], rows)])

    def examined():
        counts = mongo.root.admin.command("serverStatus")["metrics"]["queryExecutor"]
        return max(counts["scanned"], counts["scannedObjects"])

    async def cost(read):
        before = examined()
        assert await read()
        return examined() - before

    def search(*query, after=None, **order):
        return store.search("d", Query(*query, **order), after, 5, MIB, MINUTE)

    for n, read in enumerate(
        [
            lambda: search(after=p.Place(300, "r300")),
            lambda: search(descending=False, after=p.Place(300, "r300")),
            lambda: search(IS_OPEN),
            lambda: search(Test("WorkflowID", "=", ("r007",))),
            lambda: search(Test("WorkflowType", "=", ("T3",))),
            lambda: search(Test("Tag", "=", ("v3",))),
            lambda: store.wakeups((300, "r300"), 999, 5, {0}),
            lambda: store.backlog("q", (300, "r300"), 5, {0}),
            lambda: store.history("r300", 1, 9, MIB),
        ]
    ):
        assert min(await cost(read), await cost(read)) < 25, n  # The server has work of its own.


async def test_calls_end_while_the_server_is_silent_and_work_after_a_restart(mongo, pair):
    store, _ = pair
    epoch = (await acquire(store, [0]))[0]
    assert await store.commit([Batch(0, epoch, [put("kept")])]) == [COMMITTED]
    freeze(mongo.mongod.process)
    try:
        with impatient():
            outcomes = await asyncio.gather(
                store.commit([Batch(0, epoch, [put("lost")])]),
                store.commit([Batch(0, epoch, [])]),
                store.claim("a", {1: 0}),
                store.workflow("d", "kept"),
                *(store.wakeups((0, ""), 9, 9) for _ in range(100)),
                store.count("d", Query(), MINUTE),
                store.put_note("n", b""),
                return_exceptions=True,
            )
    finally:
        await asyncio.to_thread(mongo.restart)
    assert {type(each) for each in outcomes} == {StoreError}
    assert await eventually(lambda: ids(store)) == ["kept"]


async def eventually(call):
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(StoreError):
                return await call()
            await asyncio.sleep(0.1)


async def test_a_primary_without_a_majority_answers_nothing_and_a_failover_loses_nothing(
    mongo, tmp_path, opened, request
):
    members = [mongodb.Mongod(tmp_path / name, "--replSet", "rs") for name in "abc"]
    for member in members:
        request.addfinalizer(member.close)
    settings = {"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 200}
    primary = mongodb.initiate(members, settings=settings)
    url = f"mongodb://{','.join(member.address for member in members)}/tenuto"
    store = await eventually(lambda: opened(url))
    epoch = (await eventually(lambda: acquire(store, [0])))[0]
    assert await eventually(lambda: store.commit([Batch(0, epoch, [put("kept")])])) == [COMMITTED]

    others = [member for member in members if member is not primary]
    for member in others:
        freeze(member.process)
    with impatient():
        outcomes = await asyncio.gather(  # For all that it knows, the others have elected another.
            store.workflow("d", "kept"),
            store.wakeups((0, ""), 9, 9),
            store.commit([Batch(0, epoch, [])]),
            store.commit([Batch(0, epoch, [p.PutPart("r", "doubtful", b"")])]),
            return_exceptions=True,
        )
    assert {type(each) for each in outcomes} == {StoreError}
    primary.kill()
    for member in others:
        member.process.send_signal(signal.SIGCONT)
    epoch = (await eventually(lambda: acquire(store, [0])))[0]
    assert await eventually(lambda: store.commit([Batch(0, epoch, [put("new")])])) == [COMMITTED]
    assert await eventually(lambda: ids(store)) == ["kept", "new"]
