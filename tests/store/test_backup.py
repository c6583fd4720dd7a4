"""`tenuto store backup` and `restore`, on the files of real servers."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

import tenuto
from support.invariants import check_store
from tenuto.cli.root import root
from tenuto.env import Env
from tenuto.store import open_store, schema, sqlite_backup

pytestmark = pytest.mark.sqlite

LARGE = os.urandom(1_500_000).hex()


@tenuto.workflow
async def echo(text: str) -> str:
    return text


def store(line, code=0):
    result = CliRunner().invoke(root, ["store", *line.split()], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def files(pattern="*"):
    return {str(file): file.read_bytes() for file in Path().rglob(pattern) if file.is_file()}


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file, autocommit=True)) as db:
        return db.execute(statement).fetchall()


def ids(file):
    return {name for (name,) in sql(file, "SELECT workflow_id FROM runs")}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def backup():
    """A stopped store, and its backup in `old.db`."""
    async with tenuto.connect("sqlite:///tenuto.db") as client:
        await client.start(echo.options(id="first"), LARGE)
    store("backup old.db")


async def test_a_backup_under_load_has_all_that_was_acknowledged(processes, monkeypatch):
    monkeypatch.setattr(sqlite_backup, "_STEP_PAGES", 1)  # So that commits fall between steps.
    await processes.server()
    acknowledged, numbers = [], itertools.count()

    async def load():
        for number in numbers:
            await client.start(echo.options(id=f"w{number}"), "small")
            acknowledged.append(f"w{number}")

    async with tenuto.connect(processes.address) as client:
        await client.start(echo.options(id="large"), LARGE)
        writers = [asyncio.create_task(load()) for _ in range(4)]
        while len(acknowledged) < 50:
            await asyncio.sleep(0.01)
        during = 0
        while not during:
            before = list(acknowledged)
            assert "Blobs  1\n" in await asyncio.to_thread(store, "backup b.db --overwrite")
            during = len(acknowledged) - len(before)
        for writer in writers:
            writer.cancel()
        await asyncio.wait(writers)
    assert list(files("b.db*")) == ["b.db"] and ids("b.db") >= {"large", *before}
    store("restore b.db --store sqlite:///new.db")
    await check_store(opened := await open_store("sqlite:///new.db", Env()))
    await opened.close()
    async with (
        tenuto.connect("sqlite:///new.db") as client,
        tenuto.Worker(client, "default", [echo]),
    ):
        assert await client.handle(echo.options(id="large")).result() == LARGE


async def test_a_restore_waits_for_the_server_and_drops_its_log(processes, backup):
    server = await processes.server()
    async with tenuto.connect(processes.address) as client:
        await client.start(echo.options(id="second"), "")
    assert "Stop that server first" in store("restore old.db --overwrite", 1)
    assert "Stop that server" in store("backup tenuto.db --store sqlite:///old.db --overwrite", 1)
    await processes.end(server)
    assert len(files("tenuto.db-wal")["tenuto.db-wal"]) > 0
    Path("tenuto.db").unlink()
    assert "tenuto.db-wal exists. Add --overwrite" in store("restore old.db", 1)
    store("restore old.db --overwrite")
    assert sorted(files("tenuto.db*")) == ["tenuto.db", "tenuto.db-lock"]
    await processes.server()
    assert ids("tenuto.db") == {"first"}


async def test_a_killed_servers_log_is_part_of_the_backup(processes):
    server = await processes.server()
    async with tenuto.connect(processes.address) as client:
        await client.start(echo.options(id="logged"), "")
    await processes.end(server)
    Path("tenuto.db").chmod(0o600)
    store("backup b.db")
    assert ids("b.db") == {"logged"} and stat.S_IMODE(os.stat("b.db").st_mode) == 0o600


def test_what_is_refused_changes_nothing(backup):
    Path("notes.txt").write_text("Not a store. " * 100)
    Path("short.db").write_bytes(Path("old.db").read_bytes()[:-4096])
    before = files()
    for line, words in {
        "backup old.db": "old.db exists. Add --overwrite",
        "restore old.db": "tenuto.db exists. Add --overwrite",
        "backup tenuto.db --overwrite": "files of one store",
        "backup tenuto.db-wal --overwrite": "files of one store",
        "backup tenuto.db-lock --overwrite": "files of one store",
        "backup tenuto.db-archive": "the place of the archive of",
        "backup tenuto.db.v0.1.backup": "where `tenuto schema update` keeps its copy",
        "restore old.db --store sqlite:///old.db-archive": "files of one store",
        "backup .": "is a folder",
        "backup nowhere/b.db": "no folder",
        "backup b.db --store sqlite:///typo.db": "no store in",
        "backup b.db --store sqlite:///:memory:": "not a SQLite file",
        "backup b.db --store mysql://me:secret@db/t": "mysql://db/t is not a SQLite file",
        "restore typo.db --overwrite": "no store in",
        "restore notes.txt --overwrite": "not a Tenuto store",
        "restore short.db --overwrite": "damaged",
    }.items():
        assert words in store(line, 1)
        assert files() == before, line


def test_no_backup_goes_into_the_stores_archive(backup):
    Path("disk/shop").mkdir(parents=True)
    Path("link.db").symlink_to("tenuto.db")
    Path("link.db-archive").symlink_to("disk")
    before = files()
    for target in (
        "link.db-archive",
        "link.db-archive/b.db",
        "disk/shop/b.db",
        "tenuto.db-archive",
    ):
        assert "the place of the archive of" in store(
            f"backup {target} --store sqlite:///link.db", 1
        )
    assert files() == before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE history SET data = zeroblob(9)", "a wrong checksum in history"),
        ("DELETE FROM blob_chunks WHERE position = 1", "has another hash"),
        ("UPDATE meta SET schema_version = '9.0'", "Upgrade Tenuto"),
        (None, "is damaged"),
    ],
)
def test_a_bad_copy_replaces_nothing(backup, damage, words):
    Path("bad.db").write_bytes(Path("old.db").read_bytes())
    if damage:
        sql("bad.db", damage)
    else:
        [(page,)] = sql("bad.db", "SELECT rootpage FROM sqlite_schema WHERE name = 'runs_by_wake'")
        with open("bad.db", "r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(bytes(4096))
    before = files()
    assert words in store("restore bad.db --overwrite", 1)
    assert words in store("backup old.db --overwrite --store sqlite:///bad.db", 1)
    assert files() == before


def test_the_archive_goes_along_and_loses_nothing(backup):
    def put(name, data):
        file = Path("tenuto.db-archive/domain/history/00", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file

    def archive(of):
        return {file.name: file.read_bytes() for file in Path(f"{of}-archive").rglob("*.*")}

    lost, rewritten, _ = put("a.gz", b"a"), put("b.gz", b"b"), put(".half.tmp", b"")
    for file in (lost, rewritten):
        os.utime(file, (0, 0))
    assert "New archive files  2" in store("backup old.db --overwrite")
    put("b.gz", b"again")
    assert "New archive files  1" in store("backup old.db --overwrite")
    assert archive("old.db") == {"a.gz": b"a", "b.gz": b"again"}
    lost.unlink()
    put("b.gz", b"later"), put("c.gz", b"c")
    store("restore old.db --overwrite")
    assert archive("tenuto.db") == {"a.gz": b"a", "b.gz": b"later", "c.gz": b"c", ".half.tmp": b""}


def test_a_restore_says_what_is_left_to_do(backup, monkeypatch):
    monkeypatch.setattr(schema, "current", lambda _: "0.2")
    index = """CAST('{"where": "http://search", "id": "1"}' AS BLOB)"""
    sql("old.db", f"INSERT INTO notes VALUES ('search-index', {index})")
    printed = store("restore old.db --overwrite")
    assert "tenuto schema update" in printed and "tenuto search-index rebuild" in printed


async def test_only_the_last_cluster_is_restored(processes, backup):
    def run(line):
        done = processes.run("--domain", "shop", *line.split())
        assert done.returncode == 0, done.stderr

    async def serve(number, primary):
        members = {
            f"cluster{n}": {"initialFailoverVersion": n, "rpcAddress": processes.addresses[n]}
            for n in (0, 1)
        }
        told = {"primaryClusterName": f"cluster{primary}", "clusterGroup": members}
        Path("clusters.yaml").write_text(repr({"clusterGroupMetadata": told}))
        words = f"--clusters clusters.yaml --cluster cluster{number} --port {ports[number]}"
        file = ["tenuto.db", "other.db"][number]
        return await processes.spawn(
            "server", *words.split(), "--store", f"sqlite:///{file}", until="Serving"
        )

    ports, processes.env["TENUTO_CLUSTER_SECRET"] = processes.ports, "sixteen letters!"
    servers = await asyncio.gather(serve(0, primary=1), serve(1, primary=1))
    run("domain register --clusters cluster0,cluster1 --active_cluster cluster1")
    run('workflow start -w kept --wt echo -i "seven"')
    while "kept" not in ids("tenuto.db"):
        await asyncio.sleep(0.02)
    store("backup b.db")
    for server in servers:
        await processes.end(server)
    for line in ("restore b.db --store sqlite:///new.db", "restore old.db --overwrite"):
        assert "the store of cluster cluster0. The other" in store(line, 1)
    store("restore b.db --overwrite --last-cluster")
    await serve(0, primary=0)
    run("domain failover --active_cluster cluster0")
    run("domain update --clusters cluster0")
    async with (
        tenuto.connect(processes.address, domain="shop") as client,
        tenuto.Worker(client, "default", [echo]),
    ):
        assert await client.handle(echo.options(id="kept")).result() == "seven"
