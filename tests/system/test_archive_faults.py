"""Seeded faults against the archiver and the sweep of blobs, on the simulator's machines.

Runs with offloaded inputs close in a domain that keeps them only until they are archived. Their
few payloads are put again just as sweeps come for them, and time is scaled so that many do.
"""

import asyncio
import contextlib
import gc
import os
from datetime import timedelta

import pytest

import tenuto
from simulator.machines import finish
from simulator.world import World
from support.archives import ENABLED
from support.invariants import kind
from tenuto.blobs.folder import Folder
from tenuto.engine import blob_sweep, blob_uses
from tenuto.engine.settings import Settings
from tenuto.env import MILLISECOND, MINUTE, SECOND
from tenuto.store import protocol as p
from tenuto.wire import methods, pb, references
from tenuto.wire.errors import AlreadyCompleted, BadRequest, NotFound

pytestmark = [
    pytest.mark.sqlite,
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
]

GRACE = 60 * SECOND  # Longer than a pause and a stalled commit together.
SEEDS = int(os.environ.get("TENUTO_ARCHIVE_SEEDS", 10))
FAULTS = ("lost upload", "garbled upload", "crash in upload", "commit in doubt")
# A start that is repeated after its run has left the store makes another, which nobody terminates.
FLOW = tenuto.Workflow.named("Flow").options(timeout=timedelta(minutes=5))


class Archiving(World):
    def __init__(self, seed, folder):
        super().__init__(seed)
        self.store = self.sites[0].store
        self.folder, self.runs, self.swept = folder, {}, 0
        self.settings = Settings(self.pick.choice([0, 1 << 20]), archives=(str(folder),))
        self._payloads = tenuto.Payloads(threshold=10)
        self._rates |= dict.fromkeys(FAULTS, 0.03)
        self._blows = ["server crash", *(b for b in self._blows if b.startswith(("ser", "sto")))]
        self._workers = {0: None}
        self._audit, self.auditor.committed = self.auditor.committed, self._committed
        self._delete_blob, self.store.delete_blob = self.store.delete_blob, self._sweeping

    def _blow(self, fault=None):
        """Fewer than in the simulator, whose storms are short."""
        super()._blow(fault if self.pick.random() < 0.12 else None)

    def rows(self, of):
        async def read():
            return [row async for page in self.store.dump(of) for row in page]

        return finish(read())

    def ours(self):
        return [row for row in self.rows(p.PutRun) if row.domain_id == self.domain_id]

    def upload(self, put, folder, key, data):
        if self.strikes("lost upload"):
            raise OSError("the archive is away")
        # With a crash right after, a garbled copy that no retry replaces would be there for good.
        may_garble = "/times/" not in key and folder.get(key) is None
        put(folder, key, data[:-1] if may_garble and self.strikes("garbled upload") else data)
        if self.strikes("crash in upload"):
            asyncio.get_running_loop().fuse = self.pick.randint(1, 5)

    def _committed(self, batches):
        self._audit(batches)
        for row in (row for batch in batches for row in batch.writes):
            if type(row) is p.DeleteRun:
                heads = list(self.folder.glob(f"*/history/*/{row.run_id}.gz"))
                self.expect(heads, f"Run {row.run_id} was deleted before it was archived.")
            elif type(row) in (p.Chunk, p.PutPart):
                lost = finish(blob_uses.absent(self.store, self.domain_id, [row.data]))
                self.expect(not lost, f"A commit named the swept blob {lost}.")

    async def _sweeping(self, key, put_before):
        deletion = self._delete_blob(key, put_before)
        try:
            while True:
                deletion.send(None)
        except StopIteration as done:
            is_gone = done.value
        self.swept += is_gone
        named = {d for row in self.rows(p.Chunk) for d in references.digests(row.data)}
        self.expect(not (is_gone and key.digest in named), f"Blob {key.digest} was in use.")
        return is_gone

    async def _use(self, process):
        client = self._client(process)
        fields = {"history_archival_status": ENABLED, "visibility_archival_status": ENABLED}
        fields["workflow_execution_retention_period"] = {}
        change = pb.UpdateDomainRequest(name="default", update_mask={"paths": fields}, **fields)
        self.domain_id = (await client.call(methods.UPDATE_DOMAIN, change, None)).domain.id
        self._is_stormy = True
        self._blow()
        await asyncio.gather(
            *(self._close_runs(client, f"payload {n // 2} " * 2, n) for n in range(4))
        )
        self._is_stormy = False

    async def _close_runs(self, client, text, user):
        for number in range(3):
            id = f"w{user}-{number}"
            with contextlib.suppress(BadRequest, tenuto.BlobError):  # Stalled past the grace.
                handle = await client.start(FLOW.options(id=id), text)
                self.runs[handle.run_id] = (id, text)
                await client.env.sleep(self.span(MILLISECOND, 3 * GRACE // 2))
                with contextlib.suppress(AlreadyCompleted, NotFound):  # By a repeat of the call.
                    await handle.terminate()
                await self._read(client, handle.run_id)
            await client.env.sleep(self.pick.choice([0, GRACE + self.span(1, 6 * SECOND)]))

    async def _read(self, client, run_id):
        id, text = self.runs[run_id]
        request = pb.GetWorkflowExecutionHistoryRequest(
            domain="default", workflow_execution={"workflow_id": id, "run_id": run_id}
        )
        response = await client.call(methods.HISTORY, request, None)
        first, *_, last = response.history.events
        data = await client.codec.decode(
            first.workflow_execution_started_event_attributes.input.data
        )
        assert data == f'"{text}"'.encode()
        assert kind(last) in ("WorkflowExecutionTerminated", "WorkflowExecutionTimedOut")
        return response.archived

    async def _read_all(self, process):
        client = self._client(process)
        assert all([await self._read(client, run_id) for run_id in self.runs])
        request = pb.ListArchivedWorkflowExecutionsRequest(domain="default")
        found = (await client.call(methods.LIST_ARCHIVED, request, None)).executions
        ids = [info.workflow_execution.run_id for info in found]
        assert len(ids) == len(set(ids)) and set(ids) >= self.runs.keys()

    def _finish(self, work):
        task = self.spawn("users", work).main
        assert self.run(task.done, self.time + 60 * MINUTE), "The users did not finish."
        task.result()

    def play(self):
        def is_tidy():
            return not any(map(self.rows, (p.Blob, p.BlobChunk, p.BlobUse))) and not self.ours()

        with self._surroundings():
            self._build()
            self._finish(self._use)
            give_up_at = self.time + 10 * MINUTE
            while not is_tidy():
                assert self.time < give_up_at, f"The store still has {self.ours()}, or blobs."
                self.run(lambda: False, self.time + 5 * SECOND)
            self._finish(self._read_all)
            self._check_store()


@pytest.fixture
def play(tmp_path, monkeypatch):
    def one(seed):
        world = Archiving(seed, tmp_path / str(seed))
        monkeypatch.setattr(Folder, "put", lambda *args: world.upload(put, *args))
        world.play()
        return world

    put = Folder.put
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for module in (blob_sweep, blob_uses):
        monkeypatch.setattr(module, "GRACE", GRACE)
    monkeypatch.setattr(blob_uses, "_FRESH", GRACE // 24)
    for name in ("_SETTLING", "_INTERVAL"):
        monkeypatch.setattr(blob_sweep, name, 3 * SECOND)
    yield one
    gc.collect()


def test_no_run_or_blob_is_lost_and_the_store_empties(play):
    worlds = [play(seed) for seed in range(SEEDS)]
    assert sum(world.swept for world in worlds) > 2 * SEEDS
    assert any(len(world._servers) > 1 for world in worlds)
    for fault in ("server crash", *FAULTS):
        assert any(world.struck[fault] for world in worlds), fault


async def _never(*_):
    return False


async def _unverified(shelf, key, data):
    await shelf._store.put(shelf._prefix + key, data)


@pytest.mark.parametrize(
    ("target", "bug"),
    [
        ("tenuto.engine.blob_sweep._is_live", _never),
        ("tenuto.system.uploads.Uploads._upload", _never),
        ("tenuto.system.uploads.Uploads._copy_blobs", _never),
        ("tenuto.archive.shelves.Shelf.put", _unverified),
    ],
)
def test_a_planted_bug_is_caught(play, monkeypatch, target, bug):
    monkeypatch.setattr(target, bug)
    with pytest.raises((AssertionError, tenuto.ApiError, tenuto.BlobError)):
        for seed in range(50):
            play(seed)
