"""What is particular to Cassandra. Run with `--store cassandra`."""

import asyncio
import contextlib
import itertools
import random
import traceback

import pytest

from support import stores
from support.processes import free_port, freeze
from tenuto.env import DAY, MINUTE, SECOND, Env, SystemClock
from tenuto.search import attributes, parser
from tenuto.store import connect, open_unchecked, schema
from tenuto.store import protocol as p
from tenuto.store.protocol import Batch, Outcome, StoreError, acquire
from tenuto.wire import lanes, limits

pytestmark = pytest.mark.skipif("config.getoption('store') != 'cassandra'")

START = (0, "")
COMMITTED, FENCED = [Outcome.COMMITTED], [Outcome.FENCED]


class Skewed(SystemClock):
    def __init__(self, by):
        self.by = by

    def now(self):
        return super().now() + self.by


@pytest.fixture
async def node():
    """Opens another store on the same keyspace."""
    async with contextlib.AsyncExitStack() as stack:
        shared = stores.chosen.emptied(of_tombstones=True)  # They would beat a slow clock.

        async def another(url=shared, skew=0):
            store = await open_unchecked(url, Env(Skewed(skew)))
            stack.push_async_callback(store.close)
            return store

        yield another


def step(number, data=b""):
    """A batch that touches several tables."""
    return [
        p.PutWorkflow("d", "w", b"%d" % number),
        p.PutRun("r", 0, "d", "w", number, b"%d" % number),
        p.Chunk("b", number, number, data),
    ]


async def progress(store):
    """The number of the last step, on which every table must agree."""
    number = int(await store.workflow("d", "w"))
    assert await store.run("d", "w", "r") == (number, b"%d" % number)
    assert await store.wakeups(START, 2**62, 9) == [p.Wake(number, "r", "d", "w")]
    chunks = await store.history("b", 1, 10**6, 2**30)
    assert [chunk.last_id for chunk in chunks] == list(range(1, number + 1))
    return number


class Stall:
    """Holds a store's requests of one kind, from the first that matches, as a network might."""

    def __init__(self, store, method, text):
        self.reached, self.released = asyncio.Event(), asyncio.Event()
        send = getattr(store._session, method)

        async def held(*request):
            if text in str(request[0])[:200]:
                self.reached.set()
                await self.released.wait()
            return await send(*request)

        setattr(store._session, method, held)


def rows_in(table):
    return stores.chosen.cql.execute(f"SELECT count(*) FROM shared.{table}").one()[0]


@pytest.mark.parametrize("size", [1, 3 * limits.MIB], ids=["small", "in pieces"])
async def test_a_claim_finishes_a_stalled_commit_whose_late_writes_then_lose(node, size):
    old, new = await node(skew=DAY), await node(skew=-DAY)
    epoch = (await acquire(old, [0]))[0]
    stall = Stall(old, "write", "$workflows")
    committing = asyncio.create_task(old.commit([Batch(0, epoch, step(1, bytes(size)))]))
    await stall.reached.wait()

    epoch = (await acquire(new, [0]))[0]
    assert await progress(new) == 1
    assert await new.commit([Batch(0, epoch, step(2))]) == COMMITTED
    stall.released.set()
    assert await committing == COMMITTED
    assert await progress(old) == 2
    assert (rows_in("pieces"), rows_in("journals")) == (0, 1)


@pytest.mark.parametrize("size", [1, limits.MIB], ids=["small", "in pieces"])
async def test_a_commit_that_arrives_after_a_claim_keeps_only_its_other_shards(node, size):
    old, new = await node(), await node()
    epochs = await acquire(old, [0, 1])
    stall = Stall(old, "swap", "SET entry")
    batches = [Batch(0, epochs[0], step(1, bytes(size))), Batch(1, epochs[1], [])]
    batches.append(Batch(1, epochs[1], [p.PutPart("other", "k", b"kept")]))
    committing = asyncio.create_task(old.commit(batches))
    await stall.reached.wait()
    await acquire(new, [0])
    stall.released.set()
    assert await committing == FENCED + 2 * COMMITTED
    assert (await new.workflow("d", "w"), await new.parts("other")) == (None, {"k": b"kept"})
    assert rows_in("pieces") == 0


async def test_a_fence_check_notices_another_nodes_claim(node):
    old, new = await node(), await node()
    checks = [Batch(shard, epoch, []) for shard, epoch in (await acquire(old, [0, 1])).items()]
    assert await old.commit(checks) == 2 * COMMITTED
    await acquire(new, [0])
    assert await old.commit(checks) == FENCED + COMMITTED


async def test_a_claim_that_was_cut_short_is_finished_by_the_next(node):
    old, dying, new = await node(), await node(), await node()
    epoch = (await acquire(old, [0]))[0]
    stalls = [Stall(old, "write", "$workflows"), Stall(dying, "swap", "SET generation")]
    tasks = []
    for stall, work in zip(
        stalls, (old.commit([Batch(0, epoch, step(1))]), acquire(dying, [0])), strict=True
    ):
        tasks.append(asyncio.create_task(work))
        await stall.reached.wait()
    await acquire(new, [0])
    assert await progress(new) == 1
    for stall in stalls:
        stall.released.set()
    _, won = await asyncio.gather(*tasks)
    assert await dying.commit([Batch(0, won[0], step(2))]) == FENCED


@pytest.mark.parametrize("lands", ["at once", "after its timeout", "after the next commit"])
async def test_a_commit_in_doubt_is_whole_or_absent(node, lands):
    from tenuto.store.cassandra.session import Contended

    store = await node()
    epochs = await acquire(store, [0, 1])
    await store.commit([Batch(0, epochs[0], step(1))])
    swap, sent = store._session.swap, []

    async def doubtful(*request):
        store._session.swap = swap
        sent.extend(request)
        if lands == "at once":
            await swap(*request)
            raise Contended("The coordinator gave up.")
        raise StoreError("No answer.")

    store._session.swap = doubtful
    if lands == "at once":
        assert await store.commit([Batch(0, epochs[0], step(2))]) == COMMITTED
    else:
        with pytest.raises(StoreError):
            await store.commit([Batch(0, epochs[0], step(2))])
    if lands == "after its timeout":
        assert await swap(*sent)
    assert await store.commit([Batch(1, epochs[1], [p.PutPart("x", "k", b"")])]) == COMMITTED
    assert not await swap(*sent)
    await acquire(store, [0])
    assert await progress(store) == (1 if lands == "after the next commit" else 2)


async def race(nodes, steps):
    """Each node takes the shard and adds steps until it is fenced. None that counted is lost."""
    acknowledged = []

    async def work(store):
        while len(acknowledged) < steps:
            with contextlib.suppress(StoreError):
                for epoch in (await acquire(store, [0])).values():
                    number = int(await store.workflow("d", "w") or 0) + 1
                    while len(acknowledged) < steps:
                        if await store.commit([Batch(0, epoch, step(number))]) == FENCED:
                            break
                        acknowledged.append(number)
                        number += 1
                # Or on a slow machine nobody would keep the shard for long enough to use it.
                turn = min(len(acknowledged) + random.randint(1, 5), steps)
                for _ in range(1000):
                    await asyncio.sleep(0.01 * (len(acknowledged) < turn))

    await asyncio.gather(*map(work, nodes))
    await until_it_works(lambda: acquire(nodes[0], [0]))
    assert len(set(acknowledged)) == len(acknowledged)
    assert await progress(nodes[0]) >= max(acknowledged)


async def test_nodes_that_fight_for_a_shard_never_take_the_same_step(node):
    await race([await node(skew=skew * DAY) for skew in (-1, 0, 1)], 40)


async def test_a_request_that_a_later_run_took_outlives_the_earlier_run(node):
    store = await node()
    epoch = (await acquire(store, [0]))[0]
    for write in (*(p.PutRequest("d", "w", "k", id) for id in "ab"), p.DeleteRun("a")):
        await store.commit([Batch(0, epoch, [write])])
    assert await stores.rows(store, p.PutRequest) == [p.PutRequest("d", "w", "k", "b")]


async def test_what_cassandra_would_not_apply_never_enters_the_journal(node):
    store = await node()
    epoch = (await acquire(store, [0]))[0]
    bad = [
        p.PutPart("r", "k" * 70_000, b""),
        p.PutRun("r" * 70_000, 0, "d", "w", 1, b""),
        p.PutRun("r", 0, "d", "w", 2**63, b""),
        p.Queued("q", 2**64, "r", 0, "d", "w", 0),
        p.DeleteRun("\ud800"),
    ]
    good = p.PutPart("r", "largest", bytes(limits.TRANSACTION_BYTES))
    outcomes = await store.commit([Batch(0, epoch, [write]) for write in (*bad, good)])
    assert outcomes == [Outcome.REFUSED] * len(bad) + COMMITTED
    assert await store.parts("r") == {"largest": good.data}
    assert await store.workflow("d", "w" * 70_000) is None


async def test_reads_pass_more_removed_rows_than_cassandra_allows_tombstones(node):
    store, numbers = await node(), range(1, 1202)
    epoch = (await acquire(store, [0]))[0]
    added = [
        (
            p.Queued("q", n, "r", 0, "d", "w", 0),
            p.PutPart("r", f"{n}", b""),
            p.PutWorkflow("d", f"{lanes.PREFIX}{n:04}", b""),
        )
        for n in numbers
    ]
    removed = [
        (p.Dequeue(*task[:3]), p.DeletePart(*part[:2]), p.DeleteWorkflow(*lane[:2]))
        for task, part, lane in added[:-1]
    ]
    for writes in (added, removed):
        assert await store.commit([Batch(0, epoch, [*itertools.chain(*writes)])]) == COMMITTED
    task, part, lane = added[-1]
    assert (await store.backlog("q", START, 9), await store.backlog_size("q")) == ([task], 1)
    assert await store.parts("r") == {part.key: b""}
    assert await store.workflow_ids("d", "", "~", 9) == [lane.workflow_id]


async def test_empty_buckets_are_swept_but_not_one_that_another_node_adds_to(node):
    one, other = await node(), await node()
    mine, theirs = (await acquire(one, [0]))[0], (await acquire(other, [1]))[1]
    tasks = [p.Queued("q", n * MINUTE, "r", 0, "d", "w", 0) for n in range(40)]
    await one.commit([Batch(0, mine, tasks)])
    assert await one.backlog("q", START, 99) == tasks
    await one.commit([Batch(0, mine, [p.Dequeue(*task[:3]) for task in tasks])])
    assert (rows_in("marks"), await one.next_backlog("")) == (40, "")

    stall = Stall(other, "write", "DELETE FROM $marks")
    assert await other.backlog_size("q") == 0
    other._indexes._suspects &= {min(other._indexes._suspects)}
    sweeping = asyncio.create_task(other._indexes.sweep())
    await stall.reached.wait()  # It has found the first bucket empty.
    late = [tasks[0]._replace(position=1), tasks[0]._replace(position=2, shard=1)]
    await one.commit([Batch(0, mine, late[:1])])
    await other.commit([Batch(1, theirs, late[1:])])
    stall.released.set()
    await sweeping
    await one._indexes.sweep()
    assert (rows_in("marks"), await one.backlog("q", START, 99)) == (2, late)


SERVED = [
    "",
    "CloseTime = missing",
    "CloseTime != missing",
    *(f"CloseStatus = {status}" for status in (0, 1, 1.0, 1.5)),
    "WorkflowID = 'w1'",
    "WorkflowID = 'w1' AND CloseTime = missing",
    f"WorkflowID = '{'w' * 70_000}'",
    "RunID = 'r07'",
    "RunID = 'r07' AND WorkflowType = 'other'",
    "WorkflowType = 'T0' AND CloseStatus = 0",
    "TaskList = 't1' AND CloseTime = missing",
    "ExecutionStatus = 1",
    "CadenceScheduleID = 's'",
    "CadenceScheduleID = 's' AND WorkflowID = 'w0'",
    "(WorkflowID = 'w1' OR RunID = 'r01' OR WorkflowType = 'T1') AND CloseTime != missing",
    *(f"StartTime {sign} {time}" for sign in ("<", "<=", "=", ">", ">=") for time in (2, 1.5)),
    f"StartTime BETWEEN 2 AND {10**12} AND CloseTime = missing",
    "StartTime > 5 AND StartTime < 3",
]


async def test_the_lists_that_it_serves_are_those_of_sqlite(node):
    writes = []
    for n in range(24):
        id, status, start = f"r{n:02}", (None, 0, 1)[n % 3], (1, 2, 3, n * 10**11)[n % 4]
        closed = (None if status is None else 9, status, 1 if status is None else status + 2, None)
        names = ("d" if n else "other", f"w{n % 5}", f"T{n % 2}", f"t{n % 4}", None, None, None)
        writes.append(p.Listing(id, 1, *closed, bytes(n), *names, start, 1, b""))
        writes += [p.PutAttribute(id, "CadenceScheduleID", "s", names[0], start)] * (n % 2)

    async def answers(store):
        await store.commit([Batch(0, (await acquire(store, [0]))[0], writes)])
        found = {}
        for text in SERVED:
            query = parser.parse(text, attributes.DEFAULTS)
            pages = [await store.search("d", query, None, 5, limits.MIB, MINUTE)]
            while after := pages[-1].more_after:
                pages.append(await store.search("d", query, after, 5, limits.MIB, MINUTE))
            found[text[:100]] = [page.listings for page in pages]
            assert await store.count("d", query, MINUTE) == sum(map(len, found[text[:100]])), text
        return found

    store = await node()
    assert await answers(store) == await answers(await node("sqlite:///:memory:"))
    with pytest.raises(p.SearchTimedOut):
        await store.count("d", parser.parse("", {}), -SECOND)
    for text in ("CustomIntField = 1", "WorkflowID LIKE 'w'", "ORDER BY CloseTime"):
        with pytest.raises(p.NeedsSearchIndex, match="tenuto server --search-index URL"):
            await store.search("d", parser.parse(text, attributes.DEFAULTS), None, 1, 1, MINUTE)


def described(url):
    keyspace = url.rpartition("/")[2].partition("?")[0]
    query = "SELECT * FROM system_schema.{} WHERE keyspace_name = %s"
    return [
        row._replace(keyspace_name="", **{"id": None} if table == "tables" else {})
        for table in ("tables", "columns")
        for row in stores.chosen.cql.execute(query.format(table), [keyspace])
    ]


async def test_steps_after_an_interruption_and_set_ups_at_once_give_one_schema(node):
    from tenuto.store.cassandra.mutations import grace

    stepped, raced = stores.chosen.fresh(), stores.chosen.fresh()
    database = await connect(stepped, Env())
    try:
        for version, changes in schema.versions("cassandra").items():
            with pytest.raises(StoreError):
                await database.migrate(version, [changes[0][: len(changes[0]) // 2]])
            assert await database.schema_version() != version
            await database.migrate(version, changes)
        assert await database.schema_version() == schema.current("cassandra")
    finally:
        await database.close()
    await asyncio.gather(*(node(raced) for _ in range(3)))
    assert described(stepped) == described(raced)
    graces = {row.table_name: row.gc_grace_seconds for row in described(raced) if len(row) > 15}
    assert all(graces[table] == grace(table) for table in ("parts", "names", "index_rows"))


async def test_a_keyspace_that_is_unsafe_or_not_ours_is_refused(node):
    server = stores.chosen
    with pytest.raises(StoreError, match=r"3 copies .* has 1 node.*replication_factor=1"):
        await node(server.url("thin", ""))
    copies = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    server.cql.execute(f"CREATE KEYSPACE IF NOT EXISTS theirs WITH replication = {copies}")
    server.cql.execute("CREATE TABLE IF NOT EXISTS theirs.executions (id int PRIMARY KEY)")
    with pytest.raises(StoreError, match="another program's tables"):
        await node(server.url("theirs"))
    server.cql.execute("ALTER KEYSPACE shared WITH durable_writes = false")
    try:
        with pytest.raises(StoreError, match="durable_writes = true"):
            await node()
    finally:
        server.cql.execute("ALTER KEYSPACE shared WITH durable_writes = true")


async def test_a_bad_url_is_explained_without_its_password(node, caplog):
    secret = "s3cret" + "-word"
    at = f"cassandra://cassandra:{secret}@127.0.0.1"
    here = f"{at}:{stores.chosen.port}"
    for url, cause in {
        f"{here}/shared": "Check the user and the password",
        f"{at}:{free_port()}/shared": "Check that it is running",
        f"{here}/Not-A-Name": "lower-case letters",
        f"{here}/shared?consistency=one": "The options are replication_factor, ",
        f"{here}/shared?tls_ca=missing.pem": "No such file",
        f"{here},127.0.0.1:1/shared": "the same port",
    }.items():
        with pytest.raises(StoreError, match=cause) as caught:
            await node(url)
        assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def until_it_works(work):
    for _ in range(300):
        with contextlib.suppress(StoreError):
            return await work()
        await asyncio.sleep(0.2)
    return await work()


async def test_a_silent_and_then_killed_server_fails_calls_and_loses_nothing(node):
    server = stores.chosen
    store = await node(server.url("shared", "timeout=2"))
    epoch = (await until_it_works(lambda: acquire(store, [0])))[0]
    assert await until_it_works(lambda: store.commit([Batch(0, epoch, step(1))])) == COMMITTED
    freeze(server.process)
    try:
        calls = (store.commit([Batch(0, epoch, step(2))]), store.notes(""), store.domains())
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(error, StoreError) and "Check" in str(error)
    finally:
        await asyncio.to_thread(server.restart)
    epoch = (await until_it_works(lambda: acquire(store, [0])))[0]
    assert await until_it_works(lambda: progress(store)) == 1
    assert await until_it_works(lambda: store.commit([Batch(0, epoch, step(2))])) == COMMITTED


def certificate(folder):
    """A key, and a certificate for 127.0.0.1 that it signs itself."""
    import datetime
    import ipaddress

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=tests"), datetime.timedelta(days=1)
    addresses = [x509.IPAddress(ipaddress.ip_address(f"127.0.0.{n}")) for n in (1, 2, 3)]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName(addresses), False)
    public = signed.sign(key, hashes.SHA256()).public_bytes(s.Encoding.PEM)
    private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    (folder / "ca.pem").write_bytes(public)
    (folder / "node.pem").write_bytes(private + public)


@pytest.mark.timeout(900)
async def test_three_replicas_over_tls_go_on_when_one_is_killed(node, tmp_path):
    from support.stores.cassandra import Node

    certificate(tmp_path)
    ports = (free_port(), free_port())
    settings = {
        "authenticator": "AllowAllAuthenticator",
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10s",
        "client_encryption_options": {
            "enabled": True,
            "keystore": str(tmp_path / "node.pem"),
            "ssl_context_factory": {
                "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"
            },
        },
    }
    servers = [Node(tmp_path / f"{n}", f"127.0.0.{n}", ports, **settings) for n in (1, 2, 3)]
    with contextlib.ExitStack() as stack:
        for server in servers:
            server.spawn()
            stack.callback(server.kill)
            await asyncio.to_thread(server.wait)
        url = f"cassandra://127.0.0.1:{ports[0]}/tenuto?timeout=10"
        with pytest.raises(StoreError, match="certificate verify failed"):
            await node(f"{url}&tls=true")
        url += f"&tls_ca={tmp_path}/ca.pem"
        nodes = await asyncio.gather(
            *(until_it_works(lambda: node(f"{url}&commitlog_sync=periodic")) for _ in range(3))
        )
        with pytest.raises(StoreError, match="a power cut would lose"):
            await node(url)

        racing = asyncio.create_task(race(nodes, 40))
        while int(await nodes[0].workflow("d", "w") or 0) < 15:
            await asyncio.sleep(0.2)
        servers[0].kill()
        await racing
        servers[1].kill()
        with pytest.raises(StoreError):
            await acquire(nodes[0], [0])
