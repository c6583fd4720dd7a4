"""TChannel over real sockets, on a virtual clock."""

import asyncio
import contextlib
import logging
import random
import socket
import subprocess
import sys

import pytest

from support import decisions as d
from support.clock import settle, virtual_env
from support.processes import free_port
from support.server import Nodes, Server
from support.tchannel import INIT, Refused, Thrown, arguments, call_frames, dial, head
from tenuto.node.node import Listen, TChannel, Ui, run_node
from tenuto.wire import limits, pb
from tenuto.wire.address import BadAddress
from tenuto.wire.tchannel import frames
from tenuto.wire.tchannel.frames import Checksum, Fault, Type
from tenuto.wire.tchannel.server import TChannelServer
from tenuto.wire.thrift import calls

START, POLL = "StartWorkflowExecution", "PollForDecisionTask"
HISTORY, HEALTH = "GetWorkflowExecutionHistory", "Meta::health"
TASKS = {"domain": "default", "task_list": {"name": "tasks"}}
RUN = {"domain": "default", "workflow_execution": {"workflow_id": "w"}}
GO = {
    "Cadence-Client-Name": "uber-go",
    "cadence-client-feature-version": "1.7.0",
    "cadence-client-feature-flags": '{"WorkflowExecutionAlreadyCompletedErrorEnabled":true}',
}


def serving(port=0, tchannel=None, ui=None):
    listen = Listen("127.0.0.1", port)
    return run_node("sqlite:///:memory:", virtual_env(), listen, ui=ui, tchannel=TChannel(tchannel))


@pytest.fixture
async def node(caplog):
    async with serving() as running:
        yield running
    assert [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []


@pytest.fixture
async def client(node):
    async with dial(node.tchannel_address) as dialled:
        yield dialled


def spec(**fields):
    return Server.spec(Server, **fields)


async def raised(kind, awaitable):
    with pytest.raises(kind) as caught:
        await awaitable
    return caught.value


async def parked(node, count):
    async with asyncio.timeout(60):
        while sum(len(futures) for futures, _ in node.engine.parking._parked.values()) != count:
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("checksum", Checksum)
async def test_a_run_with_a_payload_of_many_frames_each_way(client, checksum):
    data, options = random.Random(0).randbytes(300_000), {"checksum": checksum}
    polling = asyncio.ensure_future(client.call(POLL, options, **TASKS))
    await client.call(START, options, **spec(input={"data": data}))
    task = await polling
    assert task.history.events[0].workflow_execution_started_event_attributes.input.data == data
    await client.call(
        "RespondDecisionTaskCompleted", task_token=task.task_token, decisions=[d.complete()]
    )
    last = (await client.call(HISTORY, options, **RUN)).history.events[-1]
    assert last.HasField("workflow_execution_completed_event_attributes")


@pytest.mark.parametrize(
    ("checksum", "known"), [(Checksum.CRC32, 0xCBF43926), (Checksum.CRC32C, 0xE3069283)]
)
def test_a_checksum_runs_over_all_three_arguments(checksum, known):
    (frame,) = frames.fragments(Type.CALL, 1, b"", checksum, [b"123", b"456", b"789"])
    assert frame[17:22] == bytes([checksum]) + known.to_bytes(4)


async def test_the_fragments_of_calls_may_mingle(client):
    sent = [
        call_frames(
            100 + n, START, arguments(START, **spec(id=f"w{n}", input=d.data(bytes(10**5))))
        )
        for n in range(3)
    ]
    client.writer.writelines(frame for turn in zip(*sent, strict=True) for frame in turn)
    assert len({(await client.result(START, 100 + n)).run_id for n in range(3)}) == 3


async def test_any_node_serves_any_run():
    async with Nodes() as nodes, contextlib.AsyncExitStack() as stack:
        clients = []
        for port in nodes.cluster.ports.values():
            server = TChannelServer(port.api, nodes.clock)
            stack.push_async_callback(server.close)
            address = f"127.0.0.1:{await server.listen('127.0.0.1', 0)}"
            clients.append(await stack.enter_async_context(dial(address)))
        starter, worker, reader = clients
        for id in "abcdef":
            run_id = (await starter.call(START, **spec(id=id))).run_id
            error = await raised(Thrown, reader.call(START, **spec(id=id)))
            assert (error.kind, error.fields["runId"]) == ("WorkflowExists", run_id.encode())
            token = (await worker.call(POLL, **TASKS)).task_token
            await reader.call(
                "RespondDecisionTaskCompleted", task_token=token, decisions=[d.complete()]
            )
            assert (await nodes.story(id)).endswith("WorkflowCompleted")


async def test_errors_are_typed_exceptions(client):
    first = spec()
    run_id = (await client.call(START, **first)).run_id
    error = await raised(Thrown, client.call(START, **spec()))
    assert (error.kind, error.fields["runId"]) == ("WorkflowExists", run_id.encode())
    assert error.fields["startRequestId"] == first["request_id"].encode()
    nowhere = spec(domain="é" * 50_000)
    assert (await raised(Thrown, client.call(START, **nowhere))).kind == "NotFound"
    assert (await raised(Thrown, client.call(START, **spec(timeout=0)))).kind == "BadRequest"


@pytest.mark.parametrize(("headers", "kind"), [(GO, "AlreadyCompleted"), ({}, "NotFound")])
async def test_the_closed_run_error_is_opt_in(client, headers, kind):
    await client.call(START, **spec())
    assert await client.call("TerminateWorkflowExecution", **RUN) is None
    again = client.call("TerminateWorkflowExecution", {"headers": headers}, **RUN)
    assert (await raised(Thrown, again)).kind == kind


async def test_health_and_the_admin_calls(client):
    assert (await client.call(HEALTH)).ok
    cluster = await client.call("AdminService::DescribeCluster")
    assert cluster.persistence_info["historyStore"].backend == "sqlite"
    added = {"Colour": pb.INDEXED_VALUE_TYPE_KEYWORD}
    await client.call("AdminService::AddSearchAttribute", search_attribute=added)
    assert (await client.call("GetSearchAttributes")).keys["Colour"] == added["Colour"]


async def test_no_call_fails_internally_on_an_empty_request(client):
    for name in calls.names():
        try:
            await client.result(name, client.send(name, b"\0"))
        except Thrown as error:
            assert error.kind in ("BadRequest", "NotFound")
        except Refused as error:
            assert error.fault == Fault.BAD_REQUEST


async def test_a_bad_call_is_refused_and_its_connection_goes_on(client):
    good, many = arguments(START, **spec()), {"a": "x" * 40_000, "b": "x" * 40_000}
    for id, fault, cause in [
        (client.send("Teleport", b"\0"), Fault.BAD_REQUEST, "no call WorkflowService::Teleport"),
        (client.send(START, good, scheme="json"), Fault.BAD_REQUEST, "`as` header"),
        (client.send(START, good, ttl=0), Fault.TIMEOUT, "deadline"),
    ]:
        error = await raised(Refused, client.answer(id))
        assert error.fault == fault and cause in error.message
    for id in (client.send(START, good[:-5]), client.send(START, good, headers=many)):
        assert (await raised(Thrown, client.result(START, id))).kind == "BadRequest"
    assert (await client.result(START, client.send(START, good))).run_id


def call(body, flags=b"\0", id=7, head=head()):  # noqa: B008
    return frames.frame(Type.CALL, id, flags + head + body)


WHOLE = call_frames(7, START, arguments(START, **spec()))[0]
BEGUN = call(b"\0\0\0", flags=b"\1")
MALFORMED = {
    "no frame of type": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "begins with an init": WHOLE,
    "version 2": frames.frame(Type.INIT, 1, b"\0\1\0\0"),
    "has only one": INIT + INIT,
    "shorter than its header": INIT + b"\0\x0f" + INIT[2:],
    "longer than what holds it": INIT + call(b"\0\xff\xff"),
    "checksum is wrong": INIT + WHOLE[:-9] + b"?" + WHOLE[-8:],
    "no checksum of type": INIT + call(b"\x09"),
    "more than three": INIT + call(bytes(9)),
    "fewer than three": INIT + call(bytes(5)),
    "is repeated": INIT + call(bytes(7), head=bytes(30) + b"\2" + b"\1k\0" * 2),
    "is not free": INIT + BEGUN + BEGUN,
    "does not go with": INIT + BEGUN + frames.frame(Type.CALL_MORE, 7, b"\0\1" + bytes(10)),
    "after its last": INIT + WHOLE + frames.frame(Type.CALL_MORE, 7, b"\0\1" + bytes(4)),
}


@pytest.mark.parametrize("cause", [*MALFORMED, "above the limit"])
async def test_a_malformed_or_oversized_frame_closes_that_connection_alone(node, client, cause):
    polling = asyncio.ensure_future(client.call(POLL, **TASKS))
    await parked(node, 1)
    async with dial(node.tchannel_address, greets=False) as bad:
        if cause in MALFORMED:
            bad.writer.write(MALFORMED[cause])
        else:
            bad.writer.write(INIT)
            bad.send(START, bytes(limits.MESSAGE_BYTES + 1))
        error = await raised(Refused, bad.answer(frames.NO_ID))
        assert error.fault == Fault.FATAL and cause in error.message
        await raised(EOFError, bad.answer(0))
    await client.call(START, **spec(id="good"))
    assert (await polling).workflow_execution.workflow_id == "good"


async def test_a_connection_that_never_greets_is_closed(node, client):
    async with dial(node.tchannel_address, greets=False) as silent:
        for _ in range(3):  # Until the server has accepted it.
            await client.ping()
        await node.engine.env.clock.advance(10)
        await raised((EOFError, ConnectionError), silent.answer(1))
    await client.ping()


async def test_a_poll_is_answered_before_its_deadline(node, client):
    polling = asyncio.ensure_future(client.call(POLL, {"ttl": 5000}, **TASKS))
    await parked(node, 1)
    await node.engine.env.clock.advance(4.5)
    assert await polling == pb.PollForDecisionTaskResponse()


async def test_a_call_that_is_not_finished_by_its_deadline_is_forgotten(node, client):
    first, *rest = call_frames(9, START, arguments(START, **spec(input=d.data(bytes(10**5)))))
    client.writer.write(first)
    await client.ping()
    await node.engine.env.clock.advance(60)
    assert (await raised(Refused, client.answer(9))).fault == Fault.TIMEOUT
    client.writer.writelines(rest)
    assert (await raised(Thrown, client.call(HISTORY, **RUN))).kind == "NotFound"


async def test_no_task_goes_to_a_poll_that_was_cancelled_or_whose_caller_left(node, client):
    async with dial(node.tchannel_address) as leaving:
        leaving.send(POLL, arguments(POLL, **TASKS))
        late = client.send(POLL, arguments(POLL, **TASKS))
        await parked(node, 2)
    early = call_frames(99, POLL, arguments(POLL, **TASKS))
    cancels = [frames.frame(Type.CANCEL, id, bytes(31)) for id in (99, late, 12345)]
    client.writer.write(b"".join(early + cancels))
    for id in (99, late):
        assert (await raised(Refused, client.answer(id))).fault == Fault.CANCELLED
    await parked(node, 0)
    await client.call(START, **spec())
    assert (await client.call(POLL, **TASKS)).started_event_id == 3


async def test_a_connection_has_room_for_only_so_many_calls(node, client, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_CALLS", 50)
    ids = [client.send(POLL, arguments(POLL, **TASKS)) for _ in range(51)]
    assert (await raised(Refused, client.answer(ids[-1]))).fault == Fault.BUSY
    await parked(node, 50)
    async with dial(node.tchannel_address) as other:
        await other.call(START, **spec())
    await parked(node, 49)


async def test_unfinished_calls_take_only_so_much_memory(monkeypatch):
    monkeypatch.setattr(limits, "ARRIVING_BYTES", 400_000)
    data = arguments(START, **spec(input=d.data(bytes(150_000))))
    async with serving() as node, dial(node.tchannel_address) as client:
        for _ in range(3):  # What a call held is given back, however it ends.
            one, two = call_frames(8, START, data), call_frames(9, START, data)
            client.writer.writelines([*one[:-1], *two, one[-1]])
            assert (await raised(Refused, client.answer(9))).fault == Fault.BUSY
            assert (await client.result(START, 8)).run_id


async def test_a_small_reply_passes_large_ones_and_unread_ones_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_UNARY_BYTES", 60 * limits.MIB)
    async with serving() as node, dial(node.tchannel_address) as client:
        await client.call(START, **spec(input=d.data(bytes(2_000_000))))
        for _ in range(2):
            ids = [client.send(HISTORY, arguments(HISTORY, **RUN)) for _ in range(40)]
            async with dial(node.tchannel_address) as other:
                assert (await other.call(HISTORY, **RUN)).history.events
            await client.ping()
            assert len(client._partial) > 5
            kinds = []
            for id in ids:
                try:
                    kinds.append(len((await client.result(HISTORY, id)).history.events))
                except Thrown as error:
                    kinds.append(error.kind)
            assert set(kinds) == {1, "ServiceBusy"} and kinds.count(1) >= 15


async def test_a_client_that_reads_nothing_for_two_minutes_is_dropped(node, client):
    await client.call(START, **spec(input=d.data(bytes(2_000_000))))
    async with dial(node.tchannel_address) as deaf:
        deaf.writer.transport.pause_reading()
        ids = [deaf.send(HISTORY, arguments(HISTORY, **RUN)) for _ in range(30)]
        deaf.send(POLL, arguments(POLL, **TASKS | {"task_list": {"name": "idle"}}))
        await parked(node, 1)
        await settle()
        await node.engine.env.clock.advance(121)
        deaf.writer.transport.resume_reading()
        await raised((EOFError, ConnectionError), deaf.answer(ids[-1]))
    await client.ping()


async def test_a_graceful_stop_answers_parked_polls_and_closes():
    async with contextlib.AsyncExitStack() as stack:
        async with serving() as node:
            client = await stack.enter_async_context(dial(node.tchannel_address))
            id = client.send(POLL, arguments(POLL, **TASKS))
            await parked(node, 1)
        assert await client.result(POLL, id) == pb.PollForDecisionTaskResponse()
        await raised(EOFError, client.answer(0))


async def test_the_port_is_100_above_and_only_one_that_was_named_must_be_free(caplog):
    port = free_port()
    async with serving(port) as node:
        assert node.tchannel_address == f"127.0.0.1:{port + 100}"
    with socket.create_server(("127.0.0.1", port + 100)):
        async with serving(port) as node:
            assert node.tchannel_address is None
        assert f"{port + 100} for TChannel" in caplog.text and "gRPC alone" in caplog.text
        with pytest.raises(BadAddress, match="for TChannel"):
            async with serving(port, port + 100):
                pass


async def test_a_port_that_was_given_to_the_ui_stays_the_uis():
    port = free_port()
    async with serving(port, ui=Ui(Listen("127.0.0.1", port + 100))) as node:
        assert node.tchannel_address is None and f":{port + 100}" in node.ui_url


async def test_a_client_of_ours_at_this_port_is_told_of_the_right_one(node, processes):
    done = await asyncio.to_thread(
        processes.run, "--address", node.tchannel_address, "domain", "list"
    )
    assert "If that port is TChannel's, use the one 100 below it." in done.stderr


def test_a_server_loads_no_thrift_until_it_is_called():
    code = "import sys, tenuto.node.node; print([m for m in sys.modules if 'thrift' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
