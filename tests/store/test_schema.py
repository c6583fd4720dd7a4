"""`tenuto schema`, on SQLite or on the database that `--store` names. Later steps are made up."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from support import stores
from tenuto.cli.root import root
from tenuto.env import MINUTE, Env
from tenuto.search.query import Query
from tenuto.store import open_store, schema
from tenuto.store import protocol as p

NOTHING = "CREATE TABLE later (id INT PRIMARY KEY);"
SQL_STEP = f"""
{NOTHING}
ALTER TABLE workflows ADD COLUMN later INT;
ALTER TABLE listings ADD COLUMN later INT;
-- A comment; with a semicolon;
CREATE INDEX later_by_id ON later (id);
"""
STEPS = {
    "mongodb": '[{"create": "later"}]',
    "cassandra": NOTHING.replace("TABLE", "TABLE IF NOT EXISTS"),
}
LISTING = p.Listing(
    "r", 1, None, None, 1, None, b"", "d", "w", "T", "t", None, None, None, 1, 1, b""
)


@pytest.fixture
def backend(request):
    return request.config.getoption("store") or "sqlite"


@pytest.fixture
def url(tmp_path):
    return stores.chosen.fresh() if stores.chosen else f"sqlite:///{tmp_path}/t.db"


@pytest.fixture
def tenuto(url):
    def run(command, fails=False):
        done = CliRunner().invoke(root, ["schema", command], env={"TENUTO_STORE": url})
        assert done.exit_code == fails and not isinstance(done.exception, Exception), done.output
        return done.output

    return run


@pytest.fixture
def release(tmp_path, monkeypatch, backend):
    """Gives this process the schemas of a later release, or with no version its own again."""
    ours, later = schema._folder, tmp_path / "later"
    shutil.copytree(ours(backend), later)

    def install(version=None, change=None):
        monkeypatch.setattr(schema, "_folder", (lambda _: later) if version else ours)
        if version:
            (step := later / "versioned" / f"v{version}").mkdir(exist_ok=True)
            (step / "change").write_text(change or STEPS.get(backend, SQL_STEP))
            manifest = {"version": version, "description": "", "changes": ["change"]}
            (step / "manifest.json").write_text(json.dumps(manifest))

    return install


async def write(store, *writes):
    batch = p.Batch(0, (await p.acquire(store, [0]))[0], list(writes))
    assert await store.commit([batch]) == [p.Outcome.COMMITTED]


def visit(url, *writes):
    """Open the store, write, and read a workflow."""

    async def body():
        store = await open_store(url, Env())
        try:
            await write(store, *writes)
            return await store.workflow("d", "w")
        finally:
            await store.close()

    return asyncio.run(body())


def test_set_up_is_asked_for_and_can_be_repeated(tenuto, tmp_path):
    for command in ("version", "update"):
        assert "has no schema. Run `tenuto schema setup`" in tenuto(command, fails=True)
    assert os.listdir(tmp_path) == []
    assert tenuto("setup").endswith(" is set up with schema 0.1.\n")
    for command in ("setup", "update"):
        assert tenuto(command).endswith(" already has schema 0.1.\n")
    assert tenuto("version") == "0.1\n"


def test_an_old_store_asks_for_its_update_and_keeps_its_data(tenuto, url, release, backend):
    visit(url, p.PutWorkflow("d", "w", b"kept"))
    release("0.2", NOTHING if backend == "sqlite" else None)
    with pytest.raises(p.StoreError, match=r"schema 0\.1.*needs 0\.2. Run `tenuto schema update`"):
        visit(url)
    for command in ("setup", "version"):
        assert "Run `tenuto schema update`" in tenuto(command, fails=True)
    assert tenuto("update").startswith("Applied 0.2.\n")
    assert (tenuto("version"), visit(url)) == ("0.2\n", b"kept")
    assert tenuto("update").endswith(" already has schema 0.2.\n")


def test_an_update_that_failed_halfway_is_run_again(tenuto, release, backend):
    if backend in STEPS:
        pytest.skip("Its own tests interrupt an update.")
    tenuto("setup")
    release("0.2")
    steps = "CREATE TABLE latest (id INT PRIMARY KEY);\nALTER TABLE latest ADD COLUMN more INT;\n"
    release("0.10", steps + "INSERT INTO nowhere VALUES (1);\n")
    assert "nowhere" in tenuto("update", fails=True)
    assert tenuto("version", fails=True).startswith("0.2\n")
    release("0.10", steps + "INSERT INTO latest VALUES (1, 2);\n")
    assert tenuto("update").startswith("Applied 0.10.\n")
    assert tenuto("version") == "0.10\n"


async def test_nodes_of_the_release_before_work_on_after_a_minor_update(
    tenuto, url, release, backend
):
    if backend == "sqlite":
        pytest.skip("A file has one node.")
    running = await open_store(url, Env())
    await write(running, p.PutWorkflow("d", "w", b"before"), LISTING._replace(run_id="q"))
    assert await running.workflow("d", "w") == b"before"
    release("0.2")
    await asyncio.to_thread(tenuto, "update")
    release()
    await write(running, p.PutWorkflow("d", "w", b"after"), LISTING)
    assert await running.workflow("d", "w") == b"after"
    assert (await running.search("d", Query(), None, 1, 9999, MINUTE)).listings == [LISTING]
    await running.close()
    assert await asyncio.to_thread(visit, url, p.PutWorkflow("d", "w", b"again")) == b"again"


def test_a_store_that_is_too_new_is_refused(tenuto, url, release, backend):
    tenuto("setup")
    release("0.2" if backend == "sqlite" else "1.0")
    tenuto("update")
    release()
    with pytest.raises(p.StoreError, match="Upgrade Tenuto"):
        visit(url)
    for command in ("setup", "update", "version"):
        assert "Upgrade Tenuto" in tenuto(command, fails=True)


@pytest.mark.sqlite
def test_a_file_is_backed_up_once_before_its_first_step(tenuto, url, release, tmp_path):
    visit(url, p.PutWorkflow("d", "w", b"kept"))
    (tmp_path / "t.db").chmod(0o600)
    backup = tmp_path / "t.db.v0.1.backup"
    (tmp_path / "t.db.v0.1.backup.partial").write_text("From an interrupted update.")
    release("0.2", "DELETE FROM workflows;")
    release("0.3", NOTHING)
    assert f"The file as it was is in {backup}." in tenuto("update")
    assert list(tmp_path.glob("*backup*")) == [backup] and backup.stat().st_mode & 0o777 == 0o600
    assert visit(url) is None
    release()
    assert visit(f"sqlite:///{backup}") == b"kept"


@pytest.mark.sqlite
def test_a_file_that_cannot_be_backed_up_is_not_updated(tenuto, release, tmp_path):
    tenuto("setup")
    (tmp_path / "t.db.v0.1.backup").mkdir()
    release("0.2")
    assert "Cannot update" in tenuto("update", fails=True)
    with closing(sqlite3.connect(tmp_path / "t.db")) as db:
        assert db.execute("SELECT name FROM sqlite_schema WHERE name = 'later'").fetchall() == []


@pytest.mark.sqlite
async def test_a_file_in_use_shows_its_version_and_is_not_updated(tenuto, url, release):
    store = await open_store(url, Env())
    assert await asyncio.to_thread(tenuto, "version") == "0.1\n"
    release("0.2")
    assert "Stop that process" in await asyncio.to_thread(tenuto, "update", fails=True)
    await store.close()


def test_a_missing_driver_gives_the_command_that_installs_it():
    for backend, driver in [("postgresql", "asyncpg"), ("mysql", "asyncmy")]:
        code = f"import sys; sys.modules['{driver}'] = None; import tenuto.cli; tenuto.cli.main()"
        words = ["schema", "version", "--store", f"{backend}://me:secret@127.0.0.1/db"]
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        assert f"pip install 'tenuto[{backend}]'" in done.stderr and "secret" not in done.stderr
