"""Which tokens a server takes, by its own keys and by a provider's."""

import asyncio
import base64
import contextlib
import hmac
import json
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from support.clock import virtual_env
from support.security import public_pem, rsa_key
from tenuto.auth import keys
from tenuto.auth.settings import AuthSettings, TlsSettings
from tenuto.auth.verifying import Verifier
from tenuto.configuring import BadSetting
from tenuto.env import SECOND
from tenuto.wire.errors import BadToken, Unavailable

pytestmark = pytest.mark.filterwarnings("error::jwt.warnings.RemovedInPyjwt3Warning")


@pytest.fixture
def env(secured):
    made = virtual_env()
    secured.clock = made.clock
    return made


@pytest.fixture
def verify(secured, env):
    verifier = Verifier(secured.settings.auth, env)
    return lambda token: verifier.verify(token.encode())


def unsigned(algorithm, claims):
    parts = (json.dumps(part).encode() for part in ({"alg": algorithm}, claims))
    return b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts)


async def test_cadences_claims_in_any_case(secured, verify):
    now = secured.now()
    token = secured.token(None, None, GROUPS="a  b", name="ada", iat=now, TTL=60, admin=True)
    rights = await verify(f"Bearer {token}")
    assert (rights.name, rights.groups, rights.is_admin) == ("ada", {"a", "b"}, True)
    assert rights.expiry == (now + 60) * SECOND
    assert (await verify(secured.token(life=30, iat=now, TTL=60))).expiry == (now + 30) * SECOND
    for odd in ("true", "false", 1, [True]):
        assert not (await verify(secured.token(Admin=odd))).is_admin
    assert (await verify(secured.token(["a", 1, {}]))).groups == {"a"}


async def test_each_refusal_names_its_cause(secured, verify):
    claims = {"Admin": True, "exp": secured.now() + 60}
    shared = unsigned("HS256", claims)
    signature = base64.urlsafe_b64encode(hmac.digest(public_pem(rsa_key()), shared, "sha256"))
    for token, cause in [
        ("", "has none"),
        ("abc", "not a JWT"),
        ("é.é.é", "not a JWT"),
        ("a" * 20_000, "above the limit"),
        (unsigned("none", claims).decode() + ".", "private key"),
        (unsigned(["RS256"], claims).decode() + ".", "private key|not a JWT"),
        (f"{shared.decode()}.{signature.decode().rstrip('=')}", "private key"),
        (unsigned("ES256", claims).decode() + ".", "trusts"),
        (secured.token(key=rsa_key("theirs")), "trusts"),
        (secured.token(life=-5), "expired 5 s ago"),
        (secured.token(life=None), "no expiry"),
        (secured.token(life=None, TTL=60), "no expiry"),
        (secured.token(exp="soon"), "no expiry"),
        (secured.token(exp=1e300), "no expiry"),
        (secured.token(life=90_000), "maxTokenSeconds of 86400"),
        (secured.token(nbf=secured.now() + 120), "not valid yet"),
        (secured.token(iat=secured.now() + 120), "not valid yet"),
    ]:
        with pytest.raises(BadToken, match=rf"^Request unauthorized\. .*({cause})"):
            await verify(token)


async def test_a_remembered_token_expires(secured, env, verify):
    token = secured.token(life=10)
    assert await verify(token) is await verify(token)
    await env.clock.advance(10)
    with pytest.raises(BadToken, match="expired"):
        await verify(token)


async def test_keys_are_added_to_the_file_and_taken_from_it(secured, env, verify, caplog):
    file = Path(secured.settings.auth.public_key_file)
    added = {
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    await verify(old := secured.token())
    file.write_bytes(b"".join(map(public_pem, [rsa_key(), *added.values()])))
    await env.clock.advance(keys.PAUSE / SECOND)
    for algorithm, key in added.items():
        await verify(secured.token(key=key, algorithm=algorithm))

    async def later():
        await env.clock.advance(keys.FRESH / SECOND)
        await verify(old)
        await env.threads.settle()

    file.write_text("half")
    await later()
    assert "has no public key" in caplog.text
    file.write_bytes(public_pem(added["ES256"]))
    await later()
    with pytest.raises(BadToken, match="trusts"):
        await later()


class Provider:
    def __init__(self):
        self.keys, self.fetches, self.is_up = {"one": rsa_key("theirs")}, 0, True

    async def answer(self, reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        self.fetches += 1
        to_jwk = jwt.algorithms.RSAAlgorithm.to_jwk
        listed = [to_jwk(k.public_key(), as_dict=True) | {"kid": id} for id, k in self.keys.items()]
        status = 200 if self.is_up else 503
        writer.write(f"HTTP/1.0 {status} X\r\n\r\n{json.dumps({'keys': listed})}".encode())
        writer.close()


@pytest.fixture
async def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    made = Provider()
    with contextlib.closing(await asyncio.start_server(made.answer, "127.0.0.1", 0)) as server:
        made.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/keys"
        yield made


async def test_a_providers_tokens_beside_our_own(secured, env, provider):
    settings = AuthSettings(
        public_key_file=secured.settings.auth.public_key_file,
        jwks_url=provider.url,
        issuer="them",
        audience="tenuto",
        groups_path="realm.roles",
        admin_path="contains(realm.roles, 'root')",
    )
    verifier = Verifier(settings, env)

    def verify(**claims):
        claims = {"iss": "them", "aud": ["mail", "tenuto"], "realm": {"roles": ["a"]}} | claims
        token = secured.token(key=rsa_key("theirs"), headers={"kid": "one"}, **claims)
        return verifier.verify(token.encode())

    rights = await verify(Admin=True, Groups="b")
    assert (rights.groups, rights.is_admin) == ({"a"}, False)
    assert (await verify(realm={"roles": ["root"]})).is_admin
    assert not (await verify(realm=None)).groups
    assert (await verifier.verify(secured.token(Admin=True).encode())).is_admin
    for claims, cause in [
        ({"iss": "others"}, "issuer"),
        ({"aud": "mail"}, "audience"),
        ({"aud": None}, "audience"),
        ({"iss": "internal-jwt"}, "trusts"),
    ]:
        with pytest.raises(BadToken, match=cause):
            await verify(**claims)
    assert provider.fetches == 1


async def test_a_provider_that_is_down_or_has_a_new_key(secured, env, provider):
    verifier = Verifier(AuthSettings(jwks_url=provider.url), env)

    def verify(kid, key="theirs", **claims):
        return verifier.verify(
            secured.token(key=rsa_key(key), headers={"kid": kid}, **claims).encode()
        )

    provider.is_up = False
    with pytest.raises(Unavailable, match="cannot get the keys"):
        await verify("one")
    provider.is_up = True
    await env.clock.advance(keys.PAUSE / SECOND)
    await asyncio.gather(*(verify("one", Name=str(n)) for n in range(5)))
    provider.keys["two"] = rsa_key()
    with pytest.raises(BadToken):
        await verify("two", "ours")
    assert provider.fetches == 2
    await env.clock.advance(keys.PAUSE / SECOND)
    await verify("two", "ours")
    with pytest.raises(BadToken, match="audience"):
        await verify("one", aud="mail")
    provider.is_up = False
    for _ in range(3):
        await env.clock.advance(keys.FRESH / SECOND)
        await verify("one")
        await env.threads.settle()


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        (AuthSettings, {}, "publicKeyFile or a jwksUrl"),
        (AuthSettings, {"jwks_url": "http://keys.invalid"}, "https://"),
        (AuthSettings, {"jwks_url": "keys.json"}, "https://"),
        (AuthSettings, {"jwks_url": "https://ada:secret@keys.invalid"}, "a password"),
        (AuthSettings, {"public_key_file": "k", "audience": "a"}, "need a jwksUrl"),
        (TlsSettings, {"cert_file": "c"}, "keyFile"),
        (TlsSettings, {"cert_file": "c", "key_file": "k", "require_client_auth": True}, "caFiles"),
    ],
)
def test_settings_that_cannot_be_safe(kind, fields, cause):
    with pytest.raises(ValueError, match=cause):
        kind(**fields)


def test_a_wrong_key_or_path_stops_the_start(secured, env):
    for fields, cause in [
        ({"public_key_file": str(secured.folder / "absent")}, "Cannot read"),
        ({"public_key_file": str(secured.folder / "jwt.key")}, "has no public key"),
        ({"jwks_url": "http://127.0.0.1", "groups_path": "a["}, "groupsPath"),
    ]:
        with pytest.raises(BadSetting, match=cause):
            Verifier(AuthSettings(**fields), env)
