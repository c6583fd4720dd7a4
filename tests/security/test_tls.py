"""TLS on real sockets: its mistakes, renewals, and links between nodes and clusters."""

import asyncio
import dataclasses
import shutil
from datetime import timedelta

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

import tenuto
from support import stores, tchannel
from support.cluster import Shared
from support.processes import free_port
from support.security import GROUPS, Authority, register_domains, registration, rsa_key
from tenuto.core.group import Group, Member
from tenuto.env import Env
from tenuto.node.node import Listen, run_node
from tenuto.wire import methods
from tenuto.wire.address import BadAddress, BadCredentials
from tenuto.wire.tls import ClientTls


@tenuto.activity
async def double(data: str) -> str:
    return data * 2


@tenuto.workflow
async def doubling(data: str) -> str:
    return await double(data)


async def reach(secured, address, tls):
    token = secured.token(Admin=True)
    async with tenuto.connect(address, token=token, tls=tls, wait=timedelta()):
        pass


async def test_each_mistake_of_a_client_is_named(node, secured):
    other, good = Authority(secured.folder, "other"), secured.tls
    for tls, cause in [
        (False, "If it has TLS, give --tls_cert_path"),
        (dataclasses.replace(good, ca_file=other.file), "refused: .* --tls_cert_path"),
        (dataclasses.replace(good, server_name="shop.invalid"), "Hostname mismatch"),
        (tenuto.Tls(ca_file=good.ca_file), "may want a client's certificate"),
        (dataclasses.replace(good, **other.issue("stranger")), "may not trust this client's"),
        (dataclasses.replace(good, **secured.authority.issue("old", days=-1)), "may not trust"),
    ]:
        with pytest.raises(tenuto.Unavailable, match=cause):
            await reach(secured, node.address, tls)
    await reach(secured, node.address, good)
    async with run_node("sqlite:///:memory:", Env(), Listen("127.0.0.1", 0)) as plain:
        with pytest.raises(tenuto.Unavailable, match="does not answer in TLS"):
            await reach(secured, plain.address, good)


def test_each_wrong_file_is_named(secured):
    locked = rsa_key().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    (secured.folder / "locked.key").write_bytes(locked)
    for field, file, cause in [
        ("cert_file", "absent.pem", "Cannot read .*absent.pem: No such file"),
        ("key_file", "client.key", "not a certificate and its key"),
        ("key_file", "locked.key", "has a password"),
        ("ca_files", "jwt.pub", "has no certificate"),
    ]:
        path = str(secured.folder / file)
        settings = replace(secured.server_tls, **{field: (path,) if field == "ca_files" else path})
        with pytest.raises(BadCredentials, match=cause):
            settings.for_listeners()


async def answering(node, tls):
    """Whether TChannel and the web port do."""
    context = ClientTls(tls).context()
    try:
        async with tchannel.dial(node.tchannel_address, tls=context):
            thrift = True
    except OSError, EOFError:
        thrift = False
    try:
        async with httpx.AsyncClient(verify=context, trust_env=False) as client:
            return thrift, (await client.get(f"{node.ui_url}/health")).is_success
    except httpx.TransportError:
        return thrift, False


async def test_every_port_asks_for_a_certificate(node, secured):
    assert await answering(node, secured.tls) == (True, True)
    assert await answering(node, tenuto.Tls(ca_file=secured.tls.ca_file)) == (False, False)


async def test_renewed_files_are_used_from_the_next_connection(node, secured, caplog):
    (folder := secured.folder / "new").mkdir()
    authority, token = Authority(folder), secured.token("readers")
    authority.issue("server")
    new = tenuto.Tls(ca_file=authority.file, **authority.issue("client"))
    (kept := secured.folder / "old").mkdir()
    old = dataclasses.replace(secured.tls, ca_file=shutil.copy(secured.authority.file, kept))
    async with tenuto.connect(node.address, domain="shop", token=token, tls=old) as client:
        shutil.copy(folder / "server.pem", secured.folder)
        await reach(secured, node.address, old)
        assert "The earlier files stay in use" in caplog.text
        for name in ("server.key", "ca.pem"):
            shutil.copy(folder / name, secured.folder)
        await reach(secured, node.address, new)
        assert await answering(node, new) == (True, True)
        former_client = dataclasses.replace(old, ca_file=new.ca_file)
        assert await answering(node, former_client) == (False, False)
        with pytest.raises(tenuto.Unavailable, match="may not trust"):
            await reach(secured, node.address, former_client)
        assert await client.count() == 0


async def test_nodes_call_each_other_under_a_common_name(secured):
    named = secured.authority.issue("server", "nodes.invalid")
    secured.server_tls = replace(secured.server_tls, server_name="nodes.invalid", **named)
    tls = dataclasses.replace(secured.tls, server_name="nodes.invalid")
    store = stores.empty_store(Env())
    async with (
        secured.serving(store=Shared(store)) as one,
        secured.serving(store=Shared(store)) as two,
    ):
        await register_domains(one)
        async with (
            tenuto.connect(
                one.address, domain="shop", token=secured.token("writers"), tls=tls
            ) as a,
            tenuto.connect(
                two.address, domain="shop", token=secured.token("workers"), tls=tls
            ) as b,
            tenuto.Worker(b, "default", [doubling, double]),
        ):
            texts = [*"abcdefghijkl", "large" * 600_000]
            results = await asyncio.gather(*(a.execute(doubling, text) for text in texts))
        assert results == [text * 2 for text in texts]
        assert one.engine.commits.held() and two.engine.commits.held()
    await store.close()


async def test_clusters_replicate_and_forward(secured):
    ports = {"a": free_port(), "b": free_port()}
    members = {name: Member(n, f"127.0.0.1:{port}") for n, (name, port) in enumerate(ports.items())}

    def serving(name):
        return secured.serving(port=ports[name], group=Group(name, "a", members, secret=b"secret"))

    def connect(address, group):
        return tenuto.connect(address, domain="shop", token=secured.token(group), tls=secured.tls)

    async with serving("a") as a, serving("b") as b:
        clusters = [{"cluster_name": name} for name in ports]
        shop = registration("shop", GROUPS, is_global_domain=True, clusters=clusters)
        await a.channel.call(methods.REGISTER_DOMAIN, shop)
        while not await b.engine.domains.find("shop"):
            await asyncio.sleep(0.02)
        async with (
            connect(b.address, "writers") as client,
            connect(f"{a.address},{b.address}", "workers") as both,
            tenuto.Worker(both, "default", [doubling, double]),
        ):
            assert await client.execute(doubling, "a") == "aa"


def test_other_machines_may_reach_a_server_that_knows_its_callers(secured, caplog):
    """These only check, and do not listen."""
    mutual = secured.server_tls.for_listeners()
    one_way = dataclasses.replace(mutual, is_mutual=False)
    with pytest.raises(BadAddress, match="--insecure"):
        Listen("0.0.0.0", 0, tls=one_way).check()
    Listen("0.0.0.0", 0, tls=mutual).check()
    Listen("0.0.0.0", 0, tls=one_way).check(needs_tokens=True)
    assert not caplog.text
    Listen("0.0.0.0", 0).check(needs_tokens=True)
    assert "in clear text" in caplog.text
