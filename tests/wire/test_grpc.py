"""The server as a real gRPC client sees it."""

import asyncio
import gzip
import uuid

import grpc
import httpunk.asyncio
import pytest
from grpc_status import rpc_status
from hypothesis import given
from hypothesis import strategies as st

import tenuto
from support.server import Server
from tenuto.api.routes import ROUTES
from tenuto.env import Env
from tenuto.node.node import Listen, run_node
from tenuto.wire import grpc as framing
from tenuto.wire import limits, link, methods, pb
from tenuto.wire.address import BadAddress
from tenuto.wire.errors import ApiError, Internal, TooLarge, Unavailable, from_status
from tenuto.wire.link_client import LinkChannel

Code = grpc.StatusCode
POLL = methods.cadence(pb.PollForActivityTaskRequest, pb.PollForActivityTaskResponse)
GO = {
    "cadence-client-name": "uber-go",
    "cadence-client-feature-version": "1.7.0",
    "cadence-client-feature-flags": '{"WorkflowExecutionAlreadyCompletedErrorEnabled":true}',
}


@pytest.fixture
async def node():
    async with run_node("sqlite:///:memory:", Env(), Listen("127.0.0.1", 0)) as running:
        yield running


@pytest.fixture
async def channel(node):
    async with grpc.aio.insecure_channel(node.address) as opened:
        yield opened


def everything(node):
    return node.engine.store._writer.serialize("main")


def start_request(**fields):
    return pb.StartWorkflowExecutionRequest(**Server.spec(Server, **fields))


async def call(channel, method, request, **options):
    stub = channel.unary_unary(method.path, method.request.encode, method.response.parse)
    return await stub(request, **{"timeout": 30} | options)


async def refusal(awaitable):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await awaitable
    return caught.value


def details(error):
    status = rpc_status.from_call(error)
    return [each.type_url.rpartition(".")[2] for each in status.details] if status else []


async def raw(node, body, path=methods.START.path, **headers):
    """The HTTP status and gRPC status of a request that no gRPC library would send."""
    host, port = node.address.split(":")
    _, protocol = await asyncio.get_running_loop().create_connection(
        lambda: httpunk.asyncio.H2ClientProtocol(authority=node.address), host, int(port)
    )
    headers = {"content-type": "application/grpc+proto"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    response = await (await protocol.ready()).request("POST", path, headers=headers, body=body)
    await response.read()
    await protocol.aclose()
    status = (response.trailers or response.headers).get("grpc-status")
    return response.status, status and int(status)


async def test_typed_errors_carry_their_detail_and_bad_requests_none(channel):
    run_id = (await call(channel, methods.START, start_request(id="é%"))).run_id
    error = await refusal(call(channel, methods.START, start_request(id="é%")))
    assert (error.code(), details(error)) == (
        Code.ALREADY_EXISTS,
        ["WorkflowExecutionAlreadyStartedError"],
    )
    assert run_id in error.details() and "é%" in error.details()
    error = await refusal(call(channel, methods.START, start_request(domain="é" * 50_000)))
    assert (error.code(), details(error)) == (Code.NOT_FOUND, ["EntityNotExistsError"])
    error = await refusal(call(channel, methods.START, start_request(timeout=0)))
    assert (error.code(), details(error)) == (Code.INVALID_ARGUMENT, [])


@pytest.mark.parametrize(
    ("metadata", "detail"),
    [
        (GO, "WorkflowExecutionAlreadyCompletedError"),
        (GO | {"cadence-client-feature-version": "1.6.0"}, "EntityNotExistsError"),
        (GO | {"cadence-client-feature-flags": "{"}, "EntityNotExistsError"),
        ({}, "EntityNotExistsError"),
    ],
)
async def test_the_closed_run_error_is_opt_in(channel, metadata, detail):
    await call(channel, methods.START, start_request())
    request = pb.TerminateWorkflowExecutionRequest(
        domain="default", workflow_execution={"workflow_id": "w"}
    )
    await call(channel, methods.TERMINATE, request)
    error = await refusal(
        call(channel, methods.TERMINATE, request, metadata=tuple(metadata.items()))
    )
    assert (error.details(), details(error)) == ("Workflow execution already completed.", [detail])


async def test_malformed_oversized_and_unknown_requests_change_nothing(node, channel):
    before = everything(node)
    good = start_request().SerializeToString()
    whole = framing.frame(good)
    cases = [
        (methods.START.path, b"\xff\xff\xff", Code.INVALID_ARGUMENT),
        (methods.START.path, good + b"\x12\x01\xff", Code.INVALID_ARGUMENT),
        (
            methods.START.path,
            start_request(input={"data": bytes(3 << 20)}).SerializeToString(),
            Code.INVALID_ARGUMENT,
        ),
        (methods.START.path, bytes(limits.MESSAGE_BYTES + 1), Code.RESOURCE_EXHAUSTED),
        (methods.COMPLETE_ACTIVITY.path, b"\x0a\x03abc", Code.INVALID_ARGUMENT),
        ("/uber.cadence.api.v1.WorkflowAPI/Nothing", good, Code.UNIMPLEMENTED),
        ("/no.Such/Service", b"", Code.UNIMPLEMENTED),
    ]
    for path, body, code in cases:
        assert (await refusal(channel.unary_unary(path)(body, timeout=30))).code() == code

    bomb = gzip.compress(bytes(limits.MESSAGE_BYTES + 1), 1)
    assert await raw(node, b"") == (200, 3)
    assert await raw(node, whole[:-1]) == (200, 3)
    assert await raw(node, whole + whole) == (200, 3)
    assert await raw(node, b"\1" + whole[1:]) == (200, 3)
    assert await raw(node, b"\1" + whole[1:], grpc_encoding="snappy") == (200, 12)
    assert await raw(node, b"\1" + framing.frame(bomb)[1:], grpc_encoding="gzip") == (200, 8)
    assert await raw(node, b"\0\xff\xff\xff\xff") == (200, 8)
    assert await raw(node, whole, grpc_timeout="soon") == (200, 3)
    assert await raw(node, whole, grpc_timeout="0n") == (200, 4)
    assert await raw(node, whole, content_type="application/json") == (415, None)
    assert await raw(node, b"", methods.LINK, tenuto_link_version="2") == (200, 12)
    named = {"tenuto_link_version": link.VERSION, "tenuto_link_id": "x"}
    assert await raw(node, framing.frame(b"\xc1"), methods.LINK, **named) == (200, 3)
    assert everything(node) == before
    assert await raw(node, whole) == (200, 0)
    assert everything(node) != before


@pytest.mark.parametrize("path", ROUTES)
async def test_no_call_fails_internally_on_an_empty_or_nearly_empty_request(channel, path, caplog):
    for body in (b"", b"\x0a\x07default", b"\x90"):
        try:
            await channel.unary_unary(path)(body, timeout=30)
        except grpc.aio.AioRpcError as error:
            assert error.code() in (Code.INVALID_ARGUMENT, Code.NOT_FOUND), error.details()
    assert not caplog.records


async def test_gzip_is_read(channel):
    assert (
        await call(channel, methods.START, start_request(), compression=grpc.Compression.Gzip)
    ).run_id


async def parked(node, count):
    async with asyncio.timeout(25):
        while sum(len(futures) for futures, _ in node.engine.parking._parked.values()) != count:
            await asyncio.sleep(0.005)


async def test_thousands_of_polls_can_park_and_leave_at_once(node, channel):
    request = pb.PollForActivityTaskRequest(domain="default", task_list={"name": "tasks"})
    polls = [asyncio.ensure_future(call(channel, POLL, request)) for _ in range(3000)]
    await parked(node, 3000)
    for poll in polls[1:]:
        poll.cancel()
    await parked(node, 1)
    await call(channel, methods.START, start_request())
    assert not polls[0].done()
    polls[0].cancel()


async def test_a_graceful_stop_answers_parked_polls():
    async with run_node("sqlite:///:memory:", Env(), Listen("127.0.0.1", 0)) as node:
        channel, ours = grpc.aio.insecure_channel(node.address), LinkChannel(node.address, Env())
        request = pb.PollForActivityTaskRequest(domain="default", task_list={"name": "tasks"})
        polls = asyncio.gather(call(channel, POLL, request), ours.call(POLL, request))
        await parked(node, 2)
    assert await polls == [pb.PollForActivityTaskResponse()] * 2
    with pytest.raises(Unavailable):
        await ours.call(POLL, request)
    await asyncio.gather(channel.close(), ours.close())


async def test_the_link_splits_large_turns_and_refuses_what_cannot_fit(node):
    ours = LinkChannel(node.address, Env())
    big = [start_request(id=str(uuid.uuid4()), input={"data": bytes(2 << 20)}) for _ in range(40)]
    replies = await asyncio.gather(*(ours.call(methods.START, request) for request in big))
    assert len({reply.run_id for reply in replies}) == 40
    with pytest.raises(TooLarge):
        await ours.call(methods.START, start_request(input={"data": bytes(limits.MESSAGE_BYTES)}))
    await ours.close()


@pytest.mark.parametrize("kind", [*ApiError.__subclasses__(), tenuto.AlreadyCompleted, Internal])
def test_every_error_crosses_the_link_as_itself(kind):
    error = from_status(kind("why").status())
    assert (type(error), str(error)) == (kind, str(kind("why")))


@given(st.lists(st.binary(max_size=20), max_size=5), st.integers(1, 9))
def test_messages_survive_any_chunking(messages, size):
    stream, deframer = b"".join(map(framing.frame, messages)), framing.Deframer()
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    assert [message for chunk in chunks for message in deframer.feed(chunk)] == messages


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::"])
def test_only_loopback_is_served_unless_insecure(host):
    with pytest.raises(BadAddress, match="--insecure"):
        Listen(host, 0).check()
    Listen(host, 0, insecure=True).check()
