"""A real server that archives to real object stores."""

import asyncio
import contextlib
import os
import random

import pytest

import tenuto
from support import object_stores
from support.archives import ENABLED
from support.processes import free_port
from support.relay import Relay
from tenuto.sdk import remote
from tenuto.wire import limits, methods, pb
from tenuto.wire.errors import Unavailable

pytestmark = pytest.mark.clients

FLOW = tenuto.Workflow.named("Flow")
LARGE = random.Random(1).randbytes(3 * limits.MIB).hex()


@pytest.fixture(autouse=True)
def no_real_cloud(processes):
    for name in os.environ:
        if name.startswith(("AWS_", "AZURE_")) or name.upper().endswith("_PROXY"):
            del processes.env[name]


class Runs:
    def __init__(self, client):
        self.client, self.inputs = client, {}

    async def enable(self):
        fields = {"history_archival_status": ENABLED, "visibility_archival_status": ENABLED}
        fields["workflow_execution_retention_period"] = {}
        request = pb.UpdateDomainRequest(name="default", update_mask={"paths": fields}, **fields)
        return (await self.client.call(methods.UPDATE_DOMAIN, request)).domain

    async def close(self, id, text=""):
        handle = await self.client.start(FLOW.options(id=id), text)
        await handle.terminate()
        self.inputs[id, handle.run_id] = text
        return id, handle.run_id

    async def read(self, run, patience=None):
        """Says whether it came from the archive."""
        execution = {"workflow_id": run[0], "run_id": run[1]}
        request = pb.GetWorkflowExecutionHistoryRequest(
            domain="default", workflow_execution=execution
        )
        response = await self.client.call(methods.HISTORY, request, patience)
        first, _, last = response.history.events
        sealed = first.workflow_execution_started_event_attributes.input.data
        assert await self.client.codec.decode(sealed) == f'"{self.inputs[run]}"'.encode()
        assert last.HasField("workflow_execution_terminated_event_attributes")
        return response.archived

    async def read_for_ever(self):
        while True:
            for run in list(self.inputs):
                await self.read(run)
                await asyncio.sleep(0.02)

    async def until_archived(self):
        while await self.client.count():
            await asyncio.sleep(0.1)
        assert all([await self.read(run) for run in self.inputs])

    async def listed(self, query=""):
        request = pb.ListArchivedWorkflowExecutionsRequest(
            domain="default", query=query, page_size=4
        )
        found = [
            i
            async for page in remote.pages(self.client.call, methods.LIST_ARCHIVED, request)
            for i in page.executions
        ]
        return [
            (each.workflow_execution.workflow_id, each.workflow_execution.run_id) for each in found
        ]


async def test_each_run_is_readable_through_an_outage_and_a_kill_in_an_upload(processes, tmp_path):
    port = free_port()
    async with contextlib.AsyncExitStack() as stack:
        minio = stack.enter_context(contextlib.ExitStack())
        url, credentials = minio.enter_context(object_stores.minio(tmp_path / "minio", port))
        relay = await stack.enter_async_context(Relay(port))
        processes.env |= credentials | {"TENUTO_ARCHIVE": url.replace(f":{port}", f":{relay.port}")}
        server = await processes.server()
        runs = Runs(await stack.enter_async_context(tenuto.connect(processes.address)))
        assert (await runs.enable()).history_archival_uri == "s3://payloads/prefix"
        early = await runs.close("early")
        await runs.until_archived()
        reader = asyncio.create_task(runs.read_for_ever())
        stack.callback(reader.cancel)

        minio.close()
        waiting = [await runs.close(f"w{n}", LARGE * (n == 0)) for n in range(10)]
        with pytest.raises(Unavailable, match="archive cannot be read"):
            await runs.read(early, patience=0)
        while "Cannot write blob" not in server.log.read_text():
            await asyncio.sleep(0.1)
        assert not any([await runs.read(run) for run in waiting])

        relay.room["up"] = 5 * limits.MIB // 2  # Which ends in the middle of a blob's chunk.
        await asyncio.to_thread(minio.enter_context, object_stores.minio(tmp_path / "minio", port))
        while relay.room["up"]:
            await asyncio.sleep(0.02)
        assert not await runs.read(waiting[0])
        await processes.end(server)
        await relay.cut()

        again = await processes.server()
        await runs.until_archived()
        assert await runs.listed() == list(runs.inputs)[::-1]
        assert not reader.done(), reader.result()
        chunks = sorted((tmp_path / "minio").glob("data/payloads/prefix/*/blobs/*/*"))
        assert len(chunks) == 7
        logs = server.log.read_text() + again.log.read_text()
        assert credentials["AWS_SECRET_ACCESS_KEY"] not in logs


async def test_azure_keeps_and_lists_runs(processes, tmp_path):
    with object_stores.azurite(tmp_path / "azurite") as (url, credentials):
        processes.env |= credentials | {"TENUTO_ARCHIVE": url}
        await processes.server()
        async with tenuto.connect(processes.address) as client:
            await (runs := Runs(client)).enable()
            closed = [await runs.close(f"w{n}") for n in range(6)]
            await runs.until_archived()
            assert await runs.listed() == closed[::-1]
            assert await runs.listed("WorkflowID = 'w2'") == [closed[2]]
