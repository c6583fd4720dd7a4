"""Full disks, damaged and read-only files, and stopped processes. Workers import this module."""

import asyncio
import collections
import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import apsw
import pytest

import tenuto
from support import decisions as d
from support.invariants import check_store, kind, stored_runs
from support.ledger import Ledger
from support.processes import Processes, freeze
from tenuto.env import SECOND, Env
from tenuto.store import open_store
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import Unavailable
from tenuto.wire.link_client import LinkChannel

pytestmark = [
    pytest.mark.sqlite,
    pytest.mark.skipif(sys.platform != "linux", reason="It uses prlimit and /proc."),
]

PAGE = 4096
RUNS = 40
NO_LIMIT = resource.getrlimit(resource.RLIMIT_FSIZE)

# Root obeys modes once it has dropped CAP_DAC_OVERRIDE, and can still read its own Python.
OBEY_MODES = "import ctypes; os.geteuid() or ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)"


async def until(condition, seconds=120):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("tenuto.db*")}


def overwrite(file, at, size):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(b"\xa5" * size)


def refusal(processes, prepare=""):
    """The one line with which a server refuses to start. `prepare` runs first in its process."""
    words = ["-m", "tenuto", "server", "--port", str(processes.port)]
    launch = f"import os, sys\n{prepare}\nos.execv(sys.executable, [sys.executable, *{words}])"
    ended = subprocess.run(
        [sys.executable, "-B", "-c", launch],
        cwd=processes.folder,
        env=processes.env | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1), ended.stderr
    return ended.stderr


@contextlib.asynccontextmanager
async def calling(processes):
    """Cadence's calls, each sent once."""

    def call(name, **fields):
        request, response = getattr(pb, f"{name}Request"), getattr(pb, f"{name}Response")
        return channel.call(methods.cadence(request, response), request(domain="default", **fields))

    channel = LinkChannel(processes.address, Env())
    try:
        yield call
    finally:
        await channel.close()


def start(call, id):
    return call(
        "StartWorkflowExecution",
        workflow_id=id,
        request_id=str(uuid.uuid4()),
        workflow_type={"name": "Idle"},
        task_list={"name": "idle"},
        input=d.data(f"input of {id};".encode() * 50),
        execution_start_to_close_timeout=d.seconds(3600),
        task_start_to_close_timeout=d.seconds(10),
    )


async def input_of(call, id):
    page = await call("GetWorkflowExecutionHistory", workflow_execution={"workflow_id": id})
    return page.history.events[0].workflow_execution_started_event_attributes.input.data


async def checked_histories(folder):
    store = await open_store(f"sqlite:///{folder}/tenuto.db", Env())
    try:
        assert store._rows("PRAGMA integrity_check") == [("ok",)]
        await check_store(store)
        return {wake.workflow_id: history async for wake, _, history in stored_runs(store)}
    finally:
        await store.close()


async def test_a_full_disk_loses_nothing_and_work_goes_on_when_there_is_room(processes):
    server = await processes.server()
    await processes.worker("support.ledger")
    sent, is_over = collections.defaultdict(list), False

    async def use(client, id):
        handle = await client.start(Ledger.run.options(id=id))
        while not is_over:
            await handle.signal(Ledger.enter, len(sent[id]) + 1)
            sent[id].append(len(sent[id]) + 1)
            await asyncio.sleep(0.05)
        await handle.signal(Ledger.enter, 0)
        return await handle.result()

    async with tenuto.connect(processes.address) as client, calling(processes) as call:
        users = asyncio.gather(*(use(client, str(number)) for number in range(20)))
        await until(lambda: sum(map(len, sent.values())) > 100)
        # The limit falls within a later commit, so that one is torn.
        room = min((processes.folder / "tenuto.db-wal").stat().st_size + 50_000, 8 * limits.MIB)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (room, NO_LIMIT[1]))
        await until(lambda: "File too large" in server.log.read_text())
        began, cpu = time.monotonic(), cpu_seconds(server)
        for number in range(20):
            with pytest.raises(Unavailable, match="File too large"):
                await asyncio.wait_for(start(call, f"refused-{number}"), 60)
            await asyncio.sleep(0.1)
        took = time.monotonic() - began
        assert cpu_seconds(server) - cpu < took / 2
        assert server.log.read_text().count("\n") < 5 + took // 10
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, NO_LIMIT)
        is_over = True
        assert await users == [sent[str(number)] for number in range(20)]

    await processes.end(server)
    assert "Traceback" not in server.log.read_text()
    histories = await checked_histories(processes.folder)
    signals = {
        id: [*map(kind, h)].count("WorkflowExecutionSignaled") for id, h in histories.items()
    }
    assert signals == {id: len(amounts) + 1 for id, amounts in sent.items()}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A store as SIGKILL left it, and the same after a clean stop."""

    async def fill(processes):
        server = await processes.server()
        async with calling(processes) as call:
            for number in range(RUNS):
                await start(call, str(number))
        await processes.end(server)
        shutil.copytree(folder / "killed", folder / "stopped")
        assert len(await checked_histories(folder / "stopped")) == RUNS

    folder = tmp_path_factory.mktemp("originals")
    (folder / "killed").mkdir()
    with contextlib.closing(Processes(folder / "killed")) as processes:
        asyncio.run(fill(processes))
    return folder


@pytest.fixture
def copy(originals, tmp_path):
    def copied(state):
        for file in (originals / state).glob("tenuto.db*"):
            shutil.copy(file, tmp_path)
        return tmp_path / "tenuto.db"

    return copied


@pytest.mark.parametrize("state", ["new", "stopped", "killed"])
async def test_a_start_on_a_full_disk_is_refused_and_harms_nothing(processes, copy, state):
    copy(state)
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert "free space" in refusal(processes, full)
    assert len(await checked_histories(processes.folder)) == (0 if state == "new" else RUNS)


DAMAGE = {
    "header": (lambda file: overwrite(file, 0, 100), "header is damaged"),
    "schema": (lambda file: overwrite(file, 100, PAGE - 100), "file is damaged"),
    "half": (lambda file: os.truncate(file, file.stat().st_size // 2), "file is damaged"),
    "last bytes": (lambda file: os.truncate(file, file.stat().st_size - 100), "cut short"),
    "all but the log": (lambda file: os.truncate(file, 0), "cut short"),
}


@pytest.mark.parametrize("where", DAMAGE)
def test_a_damaged_file_is_refused_untouched(processes, copy, where):
    damage, cause = DAMAGE[where]
    damage(copy("killed" if "log" in where else "stopped"))
    before = contents(processes.folder)
    assert cause in refusal(processes)
    assert contents(processes.folder) == before


LOG_DAMAGE = {
    "all but the header": lambda log: os.truncate(log, 32),
    "header": lambda log: overwrite(log, 0, 32),
    "middle": lambda log: overwrite(log, log.stat().st_size // 2, 8),
    "cut": lambda log: os.truncate(log, log.stat().st_size - 100),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("where", LOG_DAMAGE)
async def test_a_log_that_lost_commits_is_refused_until_the_loss_is_accepted(
    processes, copy, where
):
    file = copy("killed")
    LOG_DAMAGE[where](Path(f"{file}-wal"))
    before = contents(processes.folder)
    assert "acknowledged commits are lost" in refusal(processes)
    with pytest.raises(tenuto.StoreError, match="acknowledged commits are lost"):
        await checked_histories(processes.folder)
    assert contents(processes.folder).items() >= before.items()
    Path(f"{file}-shm").unlink()
    kept = await checked_histories(processes.folder)
    assert len(kept) < RUNS and set(kept) == set(map(str, range(len(kept))))


@pytest.mark.parametrize("restarts_log", [False, True])
async def test_a_power_cut_is_not_taken_for_damage(copy, tmp_path, restarts_log):
    """It can leave an old index, and a torn commit at the end of the log."""
    file, cut = copy("killed"), tmp_path / "cut"
    old_index = Path(f"{file}-shm").read_bytes()
    cut.mkdir()
    with contextlib.closing(apsw.Connection(str(file))) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE);" * restarts_log + "SELECT 1").fetchall()
        db.execute("UPDATE shards SET epoch = epoch + 1")
        (cut / "tenuto.db").write_bytes(file.read_bytes())
        (cut / "tenuto.db-wal").write_bytes(Path(f"{file}-wal").read_bytes()[:-100])
    (cut / "tenuto.db-shm").write_bytes(old_index)
    assert len(await checked_histories(cut)) == RUNS


@pytest.mark.parametrize("table", ["history", "runs"])
async def test_a_damaged_page_fails_only_the_runs_on_it(processes, copy, table):
    file = copy("stopped")
    with contextlib.closing(apsw.Connection(str(file))) as db:
        leaves = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf'"
        pages = [page for (page,) in db.execute(leaves, (table,))]
    overwrite(file, (pages[0] - 1) * PAGE, PAGE)
    server, failed = await processes.server(), 0
    async with calling(processes) as call:
        for id in map(str, range(RUNS)):
            try:
                assert await input_of(call, id) == f"input of {id};".encode() * 50
            except Unavailable as error:
                assert "file is damaged" in str(error)
                failed += 1
        await start(call, "new")
    assert 0 < failed < RUNS
    cpu = cpu_seconds(server)
    await asyncio.sleep(0.5)
    assert cpu_seconds(server) - cpu < 0.2
    assert await processes.end(server, signal.SIGTERM) == 0
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("state", ["stopped", "killed"])
@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_store_is_refused_untouched(processes, copy, state, what):
    file = copy(state)
    path, before = file if what == "file" else file.parent, contents(file.parent)
    mode = path.stat().st_mode
    path.chmod(mode & ~0o222)
    try:
        assert f"Cannot write to {path}. Check its permissions." in refusal(processes, OBEY_MODES)
    finally:
        path.chmod(mode)
    assert contents(file.parent) == before


@tenuto.activity
async def hold(name: str) -> int:
    """Notes each attempt in the worker's folder, and lasts until the test lets it end."""
    Path(f"began-{name}-{os.getpid()}-{time.monotonic_ns()}").touch()
    try:
        while not Path(f"release-{os.getpid()}").exists():
            await asyncio.sleep(0.02)
    finally:
        Path(f"ended-{name}-{os.getpid()}").touch()
    return os.getpid()


@tenuto.workflow
async def holding(name: str) -> int:
    return await hold.options(local=name.endswith("local"))(name)


class Stage:
    """A server, and a worker that holds a task activity and a local one, and a second worker."""

    def __init__(self, processes):
        self.processes, self.folder = processes, processes.folder
        processes.env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent)

    @contextlib.asynccontextmanager
    async def playing(self):
        self.server = await self.processes.server()
        self.first = await self.processes.worker(Path(__file__).stem)
        async with tenuto.connect(self.processes.address) as self.client:
            self.handles = [await self.begin(name) for name in ("task", "local")]
            await until(lambda: self.count("began", self.first) == 2)
            self.second = await self.processes.worker(Path(__file__).stem)
            yield self
        await self.processes.end(self.server)
        histories = await checked_histories(self.folder)
        self.kinds = {id: collections.Counter(map(kind, h)) for id, h in histories.items()}
        assert self.kinds["task"]["ActivityTaskCompleted"] == 1
        markers = [e.marker_recorded_event_attributes.marker_name for e in histories["local"]]
        assert sum(name.startswith("LocalActivity:") for name in markers) == 1
        for log in self.folder.glob("*.log"):
            assert '"level":"error"' not in log.read_text() and "Traceback" not in log.read_text()

    def begin(self, name):
        return self.client.start(holding.options(id=name), name)

    def count(self, what, worker):
        return sum(f.name.split("-")[2] == str(worker.pid) for f in self.folder.glob(f"{what}-*"))

    def release(self, worker):
        (self.folder / f"release-{worker.pid}").touch()

    async def results(self):
        return [await handle.result() for handle in self.handles]


async def stop_a_worker(processes, *, finishes):
    async with Stage(processes).playing() as stage:
        first, second = stage.first, stage.second
        freeze(first)
        await until(lambda: stage.count("began", second) == 2)
        if finishes:  # Its stale outcomes reach the server while the new attempts are open.
            stage.release(first)
        first.send_signal(signal.SIGCONT)
        await until(lambda: stage.count("ended", first) == 2)
        await asyncio.sleep(0.5)
        stage.release(second)
        assert await stage.results() == [second.pid] * 2
        await processes.end(second, signal.SIGTERM)
        stage.release(first)
        stage.handles = [await stage.begin(name) for name in ("next", "next_local")]
        assert await stage.results() == [first.pid] * 2
        assert (stage.count("began", first), stage.count("began", second)) == (4, 2)


async def stop_the_server(processes):
    async with Stage(processes).playing() as stage:
        freeze(stage.server)
        await asyncio.sleep(limits.LEASE / SECOND + 1)
        stage.server.send_signal(signal.SIGCONT)
        await asyncio.sleep(4)  # Past the grace that it gives.
        stage.release(stage.first)
        stage.release(stage.second)
        assert await stage.results() == [stage.first.pid] * 2
        assert (stage.count("began", stage.first), stage.count("began", stage.second)) == (2, 0)
    assert not [name for kinds in stage.kinds.values() for name in kinds if "TimedOut" in name]


async def test_a_stopped_worker_loses_its_leases_and_a_stopped_server_takes_none(tmp_path):
    """Each story waits out a real lease, so they run side by side."""
    with contextlib.ExitStack() as stack:

        def apart(name):
            (tmp_path / name).mkdir()
            return stack.enter_context(contextlib.closing(Processes(tmp_path / name)))

        async with asyncio.TaskGroup() as group:
            group.create_task(stop_a_worker(apart("cancelled"), finishes=False))
            group.create_task(stop_a_worker(apart("refused"), finishes=True))
            group.create_task(stop_the_server(apart("server")))
