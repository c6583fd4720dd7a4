"""How the SDK and the commands get their tokens, and keep them fresh."""

import asyncio
import base64
import contextlib
import json
from pathlib import Path

import pytest

import tenuto
from support.clock import virtual_env
from support.security import private_pem, register_domains, rsa_key
from support.server import Server
from tenuto.auth import keys
from tenuto.env import SECOND
from tenuto.wire import http2, methods, pb
from tenuto.wire.bearer import Bearer
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.signing import Signer
from tenuto.wire.tls import ClientTls

SHOP = pb.DescribeDomainRequest(name="shop")


@pytest.fixture
async def link(node, secured):
    """Only the clock of the tokens moves, so that no link falls silent."""
    async with contextlib.AsyncExitStack() as stack:

        def make(source):
            bearer, dial = Bearer(source, node.engine.env), http2.dialer(secured.tls)
            made = LinkChannel(node.address, virtual_env(1), dial, bearer=bearer)
            stack.push_async_callback(made.close)
            stack.callback(bearer.close)
            return made

        yield make


def describe(channel):
    return channel.call(methods.DESCRIBE_DOMAIN, SHOP)


async def test_a_link_does_not_outlive_its_token(link, secured):
    await describe(channel := link(secured.token("readers", life=10)))
    secured.clock.time += 10 * SECOND
    with pytest.raises(tenuto.AccessDenied, match="expired"):
        await describe(channel)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_is_asked_halfway_and_the_link_stays(link, secured, is_async):
    given = []

    def fresh():
        given.append(secured.token("readers", life=100))
        return given[-1]

    async def awaited():
        return fresh()

    channel = link(awaited if is_async else fresh)
    await asyncio.gather(*(describe(channel) for _ in range(5)))
    first = await channel.connect()
    for seconds, count in [(49, 1), (1, 2), (1000, 3)]:
        secured.clock.time += seconds * SECOND
        await describe(channel)
        await secured.clock.threads.settle()
        assert len(given) == count
    assert await channel.connect() is first
    await describe(twin := channel.twin())
    await twin.close()


async def test_a_source_that_fails_matters_only_once_the_token_has_expired(link, secured, caplog):
    tokens = [secured.token("readers", life=100)]

    async def once():
        if not tokens:
            raise RuntimeError(f"The provider said {secured.token()}")
        return tokens.pop()

    await describe(channel := link(once))
    secured.clock.time += 60 * SECOND
    await describe(channel)
    assert "Cannot renew the token" in caplog.text
    secured.clock.time += 40 * SECOND
    with pytest.raises(tenuto.Unavailable, match=r"Its function raised RuntimeError\.$"):
        await describe(channel)
    tokens.append(secured.token("readers"))
    await describe(channel)


async def test_a_file_is_read_again_after_a_refusal(link, secured):
    channel = link(file := secured.folder / "token")
    with pytest.raises(tenuto.Unavailable, match=r"Cannot read .*token: No such file"):
        await describe(channel)
    file.write_text(secured.token("bankers") + "\n")
    with pytest.raises(tenuto.AccessDenied, match=r"groups \(bankers\).* 'shop'"):
        await describe(channel)
    file.write_text(secured.token("readers") + "\n")
    secured.clock.time += SECOND
    await describe(channel)


async def test_connect_takes_its_credentials_from_the_environment(secured, monkeypatch):
    monkeypatch.chdir(secured.folder)
    for name, value in (secured.client_variables | {"TENUTO_JWT_PRIVATE_KEY": "jwt.key"}).items():
        monkeypatch.setenv(name, value)

    def count(**options):
        with tenuto.connect_sync(node.address, domain="shop", **options) as client:
            return client.count()

    async with secured.serving() as node:
        await register_domains(node)
        assert await asyncio.to_thread(count) == 0
        with pytest.raises(tenuto.AccessDenied, match="has none"):
            await asyncio.to_thread(count, token="")
    for target, options, cause in [
        ("sqlite:///:memory:", {"token": "a"}, "not a store's URL"),
        (node.address, {"token": b"a"}, "must be a str"),
        (node.address, {"tls": "ca.pem"}, "must be a tenuto.Tls"),
    ]:
        with pytest.raises(ValueError, match=cause):
            async with tenuto.connect(target, **options):
                pass


async def test_the_commands(processes, secured):
    processes.env |= secured.server_variables | {"TENUTO_LOG_LEVEL": "debug"}
    server = await processes.server()
    processes.env |= secured.client_variables
    (secured.folder / "canary.yaml").write_text("cadence: {tlsCaFile: ca.pem}")
    canary = processes.run(
        *("canary", "--config", "canary.yaml", "run", "--case", "echo"),
        CADENCE_CLI_JWT_PRIVATE_KEY="jwt.key",
        TENUTO_SERVER_CA="",
    )
    assert canary.returncode == 0, canary.stderr
    expired = {"CADENCE_CLI_JWT": secured.token(life=-5)}
    assert processes.run("domain", "list", "--jwt-pk", "jwt.key", **expired).returncode == 0
    for words, variables, cause in [
        ("domain list", expired, "The token expired"),
        ("worker support.drilled", expired, "The token expired"),
        ("domain list --jwt a --jwt-file b", {}, "only one of"),
        ("domain list --jwt-pk jwt.pub", {}, "jwt.pub is not a private key"),
        ("domain list", {"TENUTO_CLIENT_KEY": "absent"}, "Cannot read absent"),
        ("server --port 0", {"TENUTO_TLS_KEY_FILE": "jwt.key"}, "not a certificate and its key"),
    ]:
        done = processes.run(*words.split(), **variables)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and cause in line and "eyJ" not in line
    assert "eyJ" not in server.log.read_text()


async def test_an_import_has_credentials_for_each_side(processes, secured):
    processes.env |= secured.server_variables
    await processes.server()
    processes.env |= secured.client_variables | {"TENUTO_JWT": secured.token(Admin=True)}
    source_tls = {f"TENUTO_FROM_{k[7:]}": v for k, v in secured.client_variables.items()}
    async with secured.serving() as source:
        await register_domains(source)
        start = pb.StartWorkflowExecutionRequest(**Server.spec(Server, domain="shop"))
        await source.channel.call(methods.START, start)

        def run(*flags, **variables):
            words = ["admin", "import", "--from", source.address, "--domain", "shop", *flags]
            return asyncio.to_thread(processes.run, *words, "--print_json", **variables)

        assert "If it has TLS" in (await run()).stderr
        refused = await run(**source_tls)
        assert f"has none. That is the answer of {source.address}." in refused.stderr
        done = await run("--from_jwt", secured.token("readers"), **source_tls)
        assert json.loads(done.stdout)["released"] == 1, done.stderr


async def test_a_secret_in_place_of_its_file_is_not_repeated(secured):
    pem = private_pem(rsa_key())
    for secret in (secured.token(), pem.decode(), base64.b64encode(pem).decode()):
        files = tenuto.Tls(cert_file=secured.tls.cert_file, key_file=secret)
        for use, given in [(ClientTls, files), (Signer, secret), (keys.in_file, secret)]:
            with pytest.raises(ValueError, match="looks like a key or a token") as caught:
                use(given)
            assert secret[40:60] not in str(caught.value)
        with pytest.raises(tenuto.Unavailable, match="looks like a key or a token"):
            await Bearer(Path(secret), virtual_env()).bear(asyncio.sleep)
