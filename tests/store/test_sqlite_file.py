import contextlib
import sqlite3
import subprocess
import sys

import apsw
import pytest

import tenuto
from tenuto.env import Env
from tenuto.store import open_store, schema
from tenuto.store.protocol import StoreError
from tenuto.wire import methods, pb


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_the_versions_lead_to_the_snapshot():
    def tables(scripts):
        db = apsw.Connection(":memory:")
        for script in scripts:
            db.execute(script)
        return db.execute("SELECT name, sql FROM sqlite_schema ORDER BY name").fetchall()

    steps = [change for changes in schema.versions("sqlite").values() for change in changes]
    assert tables(steps) == tables([schema.snapshot("sqlite")]) != []


async def test_every_commit_is_synced(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/t.db", Env())
    assert store._rows("PRAGMA synchronous; PRAGMA journal_mode") == [(2,), ("wal",)]
    await store.close()


async def test_a_second_process_is_refused_with_the_remedy(tmp_path):
    store = await open_store(f"sqlite:///{tmp_path}/t.db", Env())
    (tmp_path / "alias.db").symlink_to(tmp_path / "t.db")
    with pytest.raises(StoreError, match="already open"):
        await open_store(f"sqlite:///{tmp_path}/t.db", Env())
    epochs = store._rows("SELECT * FROM shards")
    command = [
        sys.executable,
        "-m",
        "tenuto",
        "server",
        "--port",
        "0",
        "--store",
        "sqlite:///alias.db",
    ]
    second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert "run `tenuto server" in second.stderr and second.stderr.count("\n") == 1
    assert store._rows("SELECT * FROM shards") == epochs
    await store.close()
    await (await open_store(f"sqlite:///{tmp_path}/t.db", Env())).close()


@pytest.mark.parametrize("kind", ["text", "short text", "database", "database in WAL mode"])
async def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, kind):
    path = tmp_path / "t.db"
    if "text" in kind:
        path.write_text("x" if "short" in kind else "name,price\r\n" * 500)
    else:
        run_sql(path, "PRAGMA journal_mode = WAL;" * ("WAL" in kind) + "CREATE TABLE meta (x)")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="not a Tenuto store"):
        await open_store(f"sqlite:///{path}", Env())
    assert contents(tmp_path) == before


async def test_a_newer_schema_is_refused_untouched(tmp_path):
    await (await open_store(f"sqlite:///{tmp_path}/t.db", Env())).close()
    run_sql(tmp_path / "t.db", "UPDATE meta SET schema_version = '9.0'")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match=r"schema 9\.0.*Upgrade Tenuto"):
        await open_store(f"sqlite:///{tmp_path}/t.db", Env())
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("oracle://me:secret@db/x", "^'oracle://[^:@]*' is not a store"),
        ("sqlite://two-slashes.db", "Write sqlite:///relative.db"),
        ("sqlite:///missing/t.db", "no folder"),
        ("sqlite:///.", "Cannot open"),
    ],
)
async def test_a_bad_url_names_its_cause(tmp_path, monkeypatch, url, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=cause):
        await open_store(url, Env())


@pytest.mark.parametrize("table", ["domains", "workflows", "runs", "parts", "history"])
async def test_a_flipped_bit_in_a_value_is_an_error_and_not_an_answer(tmp_path, table):
    url, flow = f"sqlite:///{tmp_path}/t.db", tenuto.Workflow.named("T").options(id="w")
    async with tenuto.connect(url) as client:
        await client.start(flow.options(cron="@daily"))
    with contextlib.closing(apsw.Connection(str(tmp_path / "t.db"))) as db:
        data = db.execute(f"SELECT data FROM {table}").get
        db.execute(f"UPDATE {table} SET data = ?", (data[:-1] + bytes([data[-1] ^ 1]),))
    request = pb.DescribeWorkflowExecutionRequest(
        domain="default", workflow_execution={"workflow_id": "w"}
    )
    with pytest.raises((tenuto.StoreError, tenuto.Unavailable), match="file is damaged"):
        async with tenuto.connect(url) as client:
            await client.call(methods.DESCRIBE, request, patience=0)
