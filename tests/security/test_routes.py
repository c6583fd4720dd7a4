"""Every route, on every transport, with each kind of token."""

import contextlib

import grpc
import httpx
import msgspec
import pytest
from msgspec import inspect as kinds

from support import tchannel
from tenuto.api import access
from tenuto.api.routes import PEER_ROUTES, ROUTES
from tenuto.api.service import Api
from tenuto.core import builtin, tokens
from tenuto.env import SECOND
from tenuto.wire import claims, http2, methods, pb
from tenuto.wire.bearer import Bearer
from tenuto.wire.errors import AccessDenied, ApiError
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.service import Caller
from tenuto.wire.thrift import binary, calls
from tenuto.wire.tls import ClientTls


def name_of(path):
    return path.rpartition("/")[2]


NAMES = set(map(name_of, ROUTES))
ANYONE = {"Health"}
ANY_TOKEN = ANYONE | {"ListDomains", "GetClusterInfo", "GetSearchAttributes", "DescribeCluster"}
ADMINS = {
    *("RegisterDomain", "UpdateDomain", "DeprecateDomain", "DeleteDomain", "AddSearchAttribute"),
    *("Nodes", "Replication", "DeadLetters", "SettleDeadLetter", "ScanPage", "Examine"),
    *(name for name in NAMES if name.startswith("Import")),
}
BOTH = ANY_TOKEN | {"DescribeDomain", "Where", "GetWorkflowExecutionHistory", "GetBlob"}
READERS = BOTH | {
    *("QueryWorkflow", "GetTaskListsByDomain", "PreviewReset", "Attention"),
    *(name for name in NAMES - ADMINS if name.startswith(("Describe", "List", "Scan", "Count"))),
    "DiagnoseWorkflowExecution",
}
WORKERS = BOTH | {
    *("ResetStickyTaskList", "StopPolling", "Decide", "HoldDecision", "RenewBlob", "PutBlob"),
    "Checkpoint",
    *("SealBlob", "Renew", "HandBack", "Decline", "Detach", "Resume"),
    *(name for name in NAMES if name.startswith(("Poll", "Respond", "Record"))),
}


def request_for(method, domain):
    """The least that parses, with the domain wherever a request can name one."""
    task = tokens.TASK.encode(tokens.TaskToken(domain.id, "w", "r", 2, 0))
    known = dict.fromkeys(("domain", "domain_name", "name"), domain.name)
    known |= {"domain_id": domain.id, "task_token": task, "token": task, "tokens": [task]}
    known["digest"] = "0" * 64

    def fill(message):
        for field in message.DESCRIPTOR.fields:
            if field.name in ("request", "start_request", "filters") and field.message_type:
                fill(getattr(message, field.name))
            elif field.name in known and not field.message_type:
                setattr(message, field.name, known[field.name])
        return message

    def least(kind):
        match kind:
            case kinds.StructType():
                fields = (field for field in kind.fields if field.required)
                return kind.cls(*(known.get(f.name) or least(f.type) for f in fields))
            case kinds.UnionType():
                return None if kind.includes_none else least(kind.types[0])
            case kinds.LiteralType():
                return kind.values[0]
            case kinds.TupleType():
                return tuple(map(least, kind.item_types))
        plain = {kinds.StrType: domain.name, kinds.BytesType: task, kinds.BoolType: False}
        return (plain | {kinds.IntType: 1, kinds.DictType: {}}).get(type(kind), [])

    decoder = method.request.parse.__self__
    if isinstance(decoder, msgspec.msgpack.Decoder):
        return least(kinds.type_info(decoder.type))
    return fill(decoder())


class Transports:
    """Each says whether a call got past the check, or None if it does not carry that call."""

    def __init__(self, node, secured, stack):
        self.node, self.secured, self.stack = node, secured, stack
        self.context = ClientTls(secured.tls).context()

    async def link(self, token):
        env, dial = self.node.engine.env, http2.dialer(self.secured.tls)
        link = LinkChannel(self.node.address, env, dial, bearer=token and Bearer(token, env))
        self.stack.push_async_callback(link.close)
        return lambda method, request: passes(link.call(method, request, SECOND))

    async def grpc(self, token):
        files = (self.secured.folder / name for name in ("ca.pem", "client.key", "client.pem"))
        tls = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        channel = grpc.aio.secure_channel(self.node.address, tls, [("grpc.enable_http_proxy", 0)])
        await self.stack.enter_async_context(channel)

        async def call(method, request):
            metadata = [(claims.HEADER, token)] if token else []
            made = channel.unary_unary(method.path)(
                method.request.encode(request), metadata=metadata
            )
            assert await made.code() != grpc.StatusCode.UNAVAILABLE
            return await made.code() != grpc.StatusCode.PERMISSION_DENIED

        return call

    async def http(self, token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        client = httpx.AsyncClient(verify=self.context, headers=headers, trust_env=False)
        await self.stack.enter_async_context(client)

        async def call(method, request):
            if not method.path.startswith("/uber."):
                return None
            named = {"rpc-procedure": method.path[1:].replace("/", "::"), "rpc-encoding": "proto"}
            body = method.request.encode(request)
            response = await client.post(self.node.ui_url, content=body, headers=named)
            return response.status_code != 403

        return call

    async def tchannel(self, token):
        dialling = tchannel.dial(self.node.tchannel_address, tls=self.context)
        client = await self.stack.enter_async_context(dialling)
        names = {calls.named(name).path: name for name in calls.names()}

        async def call(method, request):
            if not (name := names.get(method.path)):
                return None
            data = binary.packer(calls.named(name).arguments)({"request": tchannel.struct(request)})
            headers = {claims.HEADER: token} if token else {}
            try:
                await client.result(name, client.send(name, binary.encode(data), headers=headers))
            except tchannel.Thrown as error:
                return AccessDenied.MESSAGE not in str(error.fields)
            except tchannel.Refused as error:
                return AccessDenied.MESSAGE not in error.message
            return True

        return call


async def passes(call):
    try:
        await call
    except ApiError as error:
        assert "The request is malformed" not in str(error)
        return not isinstance(error, AccessDenied)
    return True


def test_every_route_has_a_rule_that_can_find_its_domain():
    for path, route in PEER_ROUTES.items():
        rule = route.rule
        assert isinstance(rule, access.Rule), path
        assert rule.level is None or rule.domains or route.locate, path
        assert (rule is access.PEER) == (path not in ROUTES), path


@pytest.mark.parametrize("transport", ["link", "grpc", "http", "tchannel"])
async def test_no_token_an_expired_one_and_another_domains_are_refused(node, secured, transport):
    shop = node.engine.domains.named("shop")
    cases = [
        (None, ANYONE),
        (secured.token("writers", life=-1, Admin=True), ANYONE),
        (secured.token("bankers"), ANY_TOKEN),
    ]
    async with contextlib.AsyncExitStack() as stack:
        for token, allowed in cases:
            call = await getattr(Transports(node, secured, stack), transport)(token)
            outcomes = {
                name_of(path): await call(route.method, request_for(route.method, shop))
                for path, route in ROUTES.items()
            }
            assert {name for name, passed in outcomes.items() if passed} == allowed
            assert sum(passed is False for passed in outcomes.values()) > 50


async def allowed_to(node, caller, domain):
    api, domain = Api(node.engine), node.engine.domains.named(domain)
    return {
        name_of(path)
        for path, route in ROUTES.items()
        if await passes(api.serve(path, request_for(route.method, domain), caller, SECOND))
    }


@pytest.mark.parametrize(
    ("claims", "allowed"),
    [
        ({"groups": "readers"}, READERS),
        ({"groups": "guests workers"}, WORKERS),
        ({"groups": "writers"}, NAMES - ADMINS),
        ({"groups": ""}, ANY_TOKEN),
        ({"Admin": True}, NAMES),
    ],
    ids=["reader", "worker", "writer", "nobody", "admin"],
)
async def test_what_each_role_may_call(node, secured, claims, allowed):
    assert await allowed_to(node, secured.caller(link="link", **claims), "shop") == allowed


@pytest.mark.parametrize("domain", builtin.IDS)
async def test_no_group_may_start_or_run_the_servers_own_workflows(node, secured, domain):
    request = pb.UpdateDomainRequest(
        name=domain, data={"WRITE_GROUPS": "ops"}, update_mask={"paths": ["data"]}
    )
    await node.channel.call(methods.UPDATE_DOMAIN, request)
    steering = {f"{verb}WorkflowExecution" for verb in ("Signal", "RequestCancel", "Terminate")}
    allowed = READERS | steering if domain == builtin.BATCHER else READERS
    assert await allowed_to(node, secured.caller("ops", "link"), domain) == allowed


async def test_a_client_cannot_make_the_calls_of_nodes(node, secured):
    api, admin = Api(node.engine), Caller("link", token=secured.token(Admin=True).encode())
    for path in PEER_ROUTES.keys() - ROUTES.keys():
        with pytest.raises(ApiError, match="no call"):
            await api.serve(path, None, admin, SECOND)
