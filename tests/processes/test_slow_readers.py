"""Clients that ask for much and read nothing."""

import asyncio
from pathlib import Path

import httpunk.asyncio
import pytest

import tenuto
from support import tchannel
from tenuto.wire import grpc, http2, link, methods, pb

ASKED = 1500  # Pages of 1 MB.
REQUEST = pb.GetWorkflowExecutionHistoryRequest(
    domain="default", workflow_execution={"workflow_id": "w"}
).SerializeToString()


async def over_a_link(port):
    is_open = asyncio.Event()

    async def frames():
        await is_open.wait()
        calls = [(number, methods.HISTORY.path, 10**8, REQUEST) for number in range(ASKED)]
        yield grpc.frame(link.CALLS.encode(calls))
        await asyncio.Event().wait()

    headers = {
        "content-type": link.CONTENT_TYPE,
        link.VERSION_HEADER: link.VERSION,
        link.ID_HEADER: "deaf",
    }
    stream = await http2.dial("127.0.0.1", port, methods.LINK, headers, frames())
    is_open.set()
    return stream.close


async def unary(port):
    transport, protocol = await asyncio.get_running_loop().create_connection(
        lambda: httpunk.asyncio.H2ClientProtocol(authority="server"), "127.0.0.1", port
    )
    client, headers = await protocol.ready(), {"content-type": "application/grpc"}
    asking = [
        asyncio.ensure_future(
            client.request("POST", methods.HISTORY.path, headers=headers, body=grpc.frame(REQUEST))
        )
        for _ in range(ASKED)
    ]
    await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)

    async def close():
        transport.abort()
        await asyncio.gather(*asking, return_exceptions=True)

    return close


async def over_tchannel(port):
    _, writer = await asyncio.open_connection("127.0.0.1", port + 100)
    name = "GetWorkflowExecutionHistory"
    data = tchannel.arguments(name, domain="default", workflow_execution={"workflow_id": "w"})
    writer.write(tchannel.INIT)
    for id in range(ASKED):
        writer.writelines(tchannel.call_frames(id, name, data))

    async def close():
        writer.transport.abort()

    return close


@pytest.mark.parametrize("ask", [over_a_link, unary, over_tchannel])
async def test_a_client_that_never_reads_costs_bounded_memory_and_holds_up_nobody(processes, ask):
    server = await processes.server()
    async with tenuto.connect(processes.address) as client:
        handle = await client.start(tenuto.Workflow.named("T").options(id="w"), "x" * 1_000_000)
        close = await ask(processes.port)
        for _ in range(200):
            assert len(await handle.history()) > 1_000_000
        status = Path(f"/proc/{server.pid}/status").read_text()
        await close()
        await handle.terminate()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 400_000
    assert '"level":"error"' not in server.log.read_text()


async def test_many_waiters_for_one_large_result_keep_their_link(processes):
    @tenuto.workflow
    async def large() -> str:
        return "x" * 1_000_000

    async def size():
        return len(await handle.result())

    await processes.server()
    async with tenuto.connect(processes.address) as client:
        handle, lost = await client.start(large), []
        client.channel.on_reconnect(lost.append)
        sizes = asyncio.gather(*(size() for _ in range(300)))
        await handle.describe()
        async with tenuto.Worker(client, "default", [large]):
            assert set(await sizes) == {1_000_000} and not lost
