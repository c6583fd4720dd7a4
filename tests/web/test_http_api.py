"""Cadence's HTTP API, over a real socket. Statuses and headers are those of yarpc-go."""

import asyncio
import base64
import contextlib
import json
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from google.rpc.status_pb2 import Status

from support import decisions as d
from tenuto.api.routes import ROUTES
from tenuto.auth.settings import AuthSettings
from tenuto.engine.settings import Settings
from tenuto.env import Env
from tenuto.node.node import Listen, Ui, run_node
from tenuto.web.server import WebServer
from tenuto.wire import limits, pb
from tenuto.wire.errors import WorkflowExists, from_status

OLDER = "00000000-0000-4000-8000-000000000001"
START = {
    "domain": "default",
    "workflowId": "w",
    "execution_start_to_close_timeout": "1h",
    "task_start_to_close_timeout": "10s",
    "workflowType": {"name": "Flow"},
    "taskList": {"name": "tasks"},
    "requestId": "5f1d7c52-9b0e-4c8a-a3d4-6e2f8b7c1a90",
}
RUN = {"domain": "default", "workflowExecution": {"workflowId": "w"}}
POLL = {"domain": "default", "taskList": {"name": "tasks"}}
_PROCEDURES = {
    path.rpartition("/")[2]: path[1:].replace("/", "::") for path in ROUTES if "/uber." in path
}


class Curl(httpx.AsyncClient):
    def __init__(self, url):
        headers = {"rpc-service": "cadence-frontend", "rpc-caller": "me", "rpc-encoding": "json"}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=60)

    async def call(self, name, body=b"", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["rpc-procedure"] = _PROCEDURES.get(name, name)
        content = json.dumps(body) if isinstance(body, dict | list) else body
        return await self.post("/", content=content, headers=headers)


@contextlib.asynccontextmanager
async def serving(server):
    web = WebServer(server.node.channel, server.env, [], server.api)
    async with Curl(f"http://127.0.0.1:{await web.listen('127.0.0.1', 0)}") as client:
        yield client
    await web.close()


@pytest.fixture
async def curl(server):
    async with serving(server) as client:
        yield client


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("size", [3, 1_000_000])
async def test_a_run_is_started_and_read(server, curl, size):
    data = {"data": base64.b64encode(b"\xfb\xff\x00"[:size] * (size // 3)).decode()}
    extras = {"input": data, "memo": {"fields": {"note": {"data": "MQ"}}}, "later": {"x": 1}}
    started = await curl.call("StartWorkflowExecution", START | extras, context_ttl_ms="2000")
    assert started.headers["content-type"] == "application/json"
    assert started.headers["rpc-status"] == "success"
    assert started.headers["rpc-service"] == "cadence-frontend"
    first, _ = (await curl.call("GetWorkflowExecutionHistory", RUN)).json()["history"]["events"]
    facts = first["workflowExecutionStartedEventAttributes"]
    assert (first["eventId"], facts["executionStartToCloseTimeout"]) == ("1", "3600s")
    assert (facts["input"], facts["memo"]) == (data, {"fields": {"note": {"data": "MQ=="}}})
    assert started.json() == {"runId": facts["originalExecutionRunId"]}


async def test_every_call_of_cadences_is_served_and_no_other(curl):
    for name in _PROCEDURES:
        assert (await curl.call(name)).status_code in (200, 400, 404, 501), name
    assert (await curl.call("Health")).json()["ok"]
    for name in ("tenuto.v1.SDK::Nodes", f"{pb.PACKAGE}.WorkflowAPI::Fly", "Fly"):
        refused = await curl.call(name)
        assert (refused.status_code, refused.headers["rpc-error-code"]) == (501, "unimplemented")


@pytest.mark.parametrize("mask", ["ownerEmail,data", {"paths": ["owner_email", "data"]}])
async def test_a_field_mask_has_two_forms(curl, mask):
    change = {"name": "default", "ownerEmail": "a@b.c", "data": {"k": "v"}, "description": "No"}
    domain = (await curl.call("UpdateDomain", change | {"updateMask": mask})).json()["domain"]
    assert (domain["ownerEmail"], domain["data"]["k"]) == ("a@b.c", "v")
    assert "description" not in domain


async def test_an_error_has_its_type_and_details(server, curl):
    run_id = await server.start("é\r\nw", request_id=OLDER)
    start = START | {"workflowId": "é\r\nw"}
    plain = await curl.call("StartWorkflowExecution", start)
    assert (plain.status_code, plain.headers["rpc-error-code"]) == (409, "already-exists")
    assert plain.headers["rpc-application-error-name"] == "WorkflowExecutionAlreadyStartedError"
    assert run_id in plain.headers["rpc-application-error-details"]

    both = {"rpc_accepts_both_response_error": "true"}
    told = await curl.call("StartWorkflowExecution", start, **both)
    assert told.headers["rpc-both-response-error"] == "true"
    assert told.headers["rpc-error-message"] == plain.text.strip().replace("\r\n", "  ")
    kind = "type.googleapis.com/uber.cadence.api.v1.WorkflowExecutionAlreadyStartedError"
    detail = {"@type": kind, "startRequestId": OLDER, "runId": run_id}
    assert told.json() == {"code": 6, "message": plain.text[:-1], "details": [detail]}

    binary = pb.StartWorkflowExecutionRequest(**server.spec("é\r\nw")).SerializeToString()
    told = await curl.call("StartWorkflowExecution", binary, rpc_encoding="proto", **both)
    error = from_status(Status.FromString(told.content))
    assert isinstance(error, WorkflowExists) and error.detail.run_id == run_id


async def test_a_clients_own_headers_are_passed_on(server, curl):
    await server.start()
    await server.decide(d.complete())
    headers = {
        "rpc-header-cadence-client-name": "uber-go",
        "rpc-header-cadence-client-feature-version": "1.7.0",
        "rpc-header-cadence-client-feature-flags": json.dumps(
            {"WorkflowExecutionAlreadyCompletedErrorEnabled": True}
        ),
    }
    for given, name in [({}, "EntityNotExists"), (headers, "WorkflowExecutionAlreadyCompleted")]:
        refused = await curl.call("SignalWorkflowExecution", RUN | {"signalName": "s"}, **given)
        assert refused.status_code == 404
        assert refused.headers["rpc-application-error-name"] == f"{name}Error"


async def test_bad_requests_are_explained(server, curl):
    for body, headers, status, words in [
        (b"{", {}, 400, "malformed"),
        (b'{"domain": "\xff"}', {}, 400, "malformed"),
        (b"[" * 100_000, {}, 400, "malformed"),
        ([], {}, 400, "must be an object"),
        (START | {"input": "MQ=="}, {}, 400, "a Payload must be an object"),
        (START | {"input": {"data": '{"a": 12}'}}, {}, 400, "data must be a string in base64"),
        (START | {"input": {"data": [1]}}, {}, 400, "base64"),
        (START | {"memo": {"fields": {"k": {"data": 7}}}}, {}, 400, "base64"),
        (START | {"workflowIdReusePolicy": "REJECT"}, {}, 400, "REJECT"),
        (START | {"delayStart": "soon"}, {}, 400, "not a duration"),
        (START | {"delayStart": 5}, {}, 400, "delayStart"),
        (START | {"workflowId": 5}, {}, 400, "workflowId"),
        (START | {"workflowId": "w" * 1001}, {}, 400, "1000"),
        (b"\xff", {"rpc_encoding": "proto"}, 400, "malformed"),
        (START, {"rpc_encoding": "thrift"}, 400, "json or proto"),
        (START, {"rpc_service": "other"}, 501, "cadence-frontend"),
        (START, {"context_ttl_ms": "2s"}, 400, "milliseconds"),
        (START, {"context_ttl_ms": "0"}, 504, "deadline"),
    ]:
        refused = await curl.call("StartWorkflowExecution", body, **headers)
        assert (refused.status_code, words in refused.text) == (status, True), refused.text
    assert "rpc-procedure" in (await curl.post("/", json=START)).text
    assert "POST" in (await curl.get("/", headers={"rpc-procedure": _PROCEDURES["Health"]})).text
    assert (await server.call("CountWorkflowExecutions")).count == 0


async def test_a_body_above_the_limit_is_refused(curl, monkeypatch):
    async def chunks():
        for _ in range(3):
            yield b" " * 400

    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1000)
    for body in (b" " * 1001, chunks()):
        refused = await curl.call("Health", body)
        assert (refused.status_code, "above the limit" in refused.text) == (429, True)


async def test_bodies_and_replies_have_a_share_of_memory(server, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_BYTES", 10_000)
    monkeypatch.setattr(limits, "UNREAD_UNARY_BYTES", 10_000)
    await server.start("large", input=d.data(bytes(10_000)))
    await server.start(input=d.data(bytes(5000)))
    large = RUN | {"workflowExecution": {"workflowId": "large"}}
    async with serving(server) as curl:
        for name, body in [("Health", b" " * 10_001), ("GetWorkflowExecutionHistory", large)]:
            refused = await curl.call(name, body)
            assert refused.headers["rpc-application-error-name"] == "ServiceBusyError"
        for _ in range(3):  # Each gives its share back.
            padded = json.dumps(RUN).ljust(9000)
            assert (await curl.call("GetWorkflowExecutionHistory", padded)).status_code == 200


async def test_a_token_comes_in_any_of_three_headers(tmp_path):
    key = ed25519.Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "key.pem").write_bytes(public)
    claims = {"Admin": True, "exp": int(time.time()) + 600}
    token = jwt.encode(claims, jwt.Key.load(key, "EdDSA"), "EdDSA")
    settings, here = Settings(auth=AuthSettings(f"{tmp_path}/key.pem")), Listen("127.0.0.1", 0)
    async with (
        run_node("sqlite:///:memory:", Env(), here, settings, Ui(here)) as node,
        Curl(node.ui_url) as curl,
    ):
        for headers, code in [
            ({}, "permission-denied"),
            ({"cadence_authorization": token[:-9]}, "permission-denied"),
            ({"cadence_authorization": token}, None),
            ({"rpc_header_cadence_authorization": token}, None),
            ({"authorization": f"Bearer {token}"}, None),
        ]:
            answer = await curl.call("StartWorkflowExecution", START, **headers)
            assert answer.headers.get("rpc-error-code") == code
            assert answer.status_code == (403 if code else 200)


@pytest.mark.parametrize(
    "browser",
    [{"origin": "http://other.example"}, {"sec_fetch_site": "same-site"}, {"host": "a.example"}],
)
async def test_another_site_cannot_call(server, curl, browser):
    assert (await curl.call("StartWorkflowExecution", START, **browser)).status_code == 403
    assert (await server.call("CountWorkflowExecutions")).count == 0
    asking = {"origin": "http://other.example", "access-control-request-headers": "rpc-procedure"}
    assert "access-control-allow-origin" not in (await curl.options("/", headers=asking)).headers


async def test_a_poll_ends_when_its_caller_leaves(server, curl, monkeypatch):
    serve, states = server.api.serve, []

    async def watched(*call):
        states.append("parked")
        try:
            return await serve(*call)
        finally:
            states.append("ended")

    monkeypatch.setattr(server.api, "serve", watched)
    polling = asyncio.create_task(curl.call("PollForDecisionTask", POLL))
    await until(lambda: states)
    polling.cancel()
    await until(lambda: "ended" in states)
    await server.start()
    assert (await server.decision()).started_event_id == 3


async def test_a_server_that_stops_answers_its_polls():
    here = Listen("127.0.0.1", 0)
    async with run_node("sqlite:///:memory:", Env(), here, ui=Ui(here)) as node:
        curl = Curl(node.ui_url)
        polling = asyncio.create_task(curl.call("PollForDecisionTask", POLL | {"identity": "me"}))
        kind = {"taskListType": "TASK_LIST_TYPE_DECISION"}
        while "pollers" not in (await curl.call("DescribeTaskList", POLL | kind)).json():
            await asyncio.sleep(0.005)
    assert (await polling).status_code == 200
    await curl.aclose()
