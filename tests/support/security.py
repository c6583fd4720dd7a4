"""Keys, certificates and tokens, made anew for each test."""

import contextlib
import functools
import ipaddress
import time
from datetime import UTC, datetime, timedelta

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from support.decisions import seconds
from tenuto.auth.settings import AuthSettings, TlsSettings
from tenuto.engine.settings import Settings
from tenuto.env import SECOND, Env
from tenuto.node.node import Listen, TChannel, Ui, run_node
from tenuto.wire import methods, pb
from tenuto.wire.service import Caller
from tenuto.wire.tls import Tls

GROUPS = {"READ_GROUPS": "readers", "PROCESS_GROUPS": "workers", "WRITE_GROUPS": "staff writers"}


def rsa_key(name="ours"):
    return _rsa_key(name)


@functools.cache
def _rsa_key(_name):
    return rsa.generate_private_key(65537, 2048)


def private_pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())


def public_pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


class Authority:
    def __init__(self, folder, name="ca"):
        self.folder, self.key = folder, ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.file = self._sign(name, self.key, x509.BasicConstraints(True, None))

    def issue(self, name, host="127.0.0.1", days=1):
        """Writes NAME.pem and NAME.key."""
        key = ec.generate_private_key(ec.SECP256R1())
        (self.folder / f"{name}.key").write_bytes(private_pem(key))
        at = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        cert_file = self._sign(name, key, x509.SubjectAlternativeName([at]), days)
        return {"cert_file": cert_file, "key_file": str(self.folder / f"{name}.key")}

    def _sign(self, name, key, extension, days=1):
        now, subject = datetime.now(UTC), x509.Name.from_rfc4514_string(f"CN={name}")
        times = now - timedelta(2), now + timedelta(days)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(self.name, subject, key.public_key(), serial, *times)
        certificate = builder.add_extension(extension, False).sign(self.key, hashes.SHA256())
        (path := self.folder / f"{name}.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
        return str(path)


class Secured:
    """The files of a server with tokens and mutual TLS, and of its clients."""

    def __init__(self, folder):
        self.folder, self.clock = folder, None
        (folder / "jwt.key").write_bytes(private_pem(rsa_key()))
        (folder / "jwt.pub").write_bytes(public_pem(rsa_key()))
        self.authority = authority = Authority(folder)
        self.settings = Settings(auth=AuthSettings(public_key_file=str(folder / "jwt.pub")))
        self.server_tls = TlsSettings(
            **authority.issue("server"), ca_files=(authority.file,), require_client_auth=True
        )
        self.tls = Tls(ca_file=authority.file, **authority.issue("client"))
        self.server_variables = {
            "TENUTO_AUTH_PUBLIC_KEY_FILE": "jwt.pub",
            "TENUTO_TLS_CERT_FILE": "server.pem",
            "TENUTO_TLS_KEY_FILE": "server.key",
            "TENUTO_TLS_CA_FILES": "ca.pem",
            "TENUTO_TLS_REQUIRE_CLIENT_AUTH": "true",
        }
        self.client_variables = {
            "TENUTO_SERVER_CA": "ca.pem",
            "TENUTO_CLIENT_CERT": "client.pem",
            "TENUTO_CLIENT_KEY": "client.key",
        }

    def now(self):
        return self.clock.now() // SECOND if self.clock else int(time.time())

    def token(self, groups="", life=3600, key=None, algorithm="RS256", headers=None, **claims):
        claims = {"Groups": groups, "exp": life and self.now() + life} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, jwt.Key.load(key or rsa_key(), algorithm), headers=headers)

    def caller(self, groups="", link="", **claims):
        return Caller(link, token=self.token(groups, **claims).encode())

    @contextlib.asynccontextmanager
    async def serving(self, env=None, store="sqlite:///:memory:", port=0, **options):
        """On every port."""
        listen = Listen("127.0.0.1", port, tls=self.server_tls.for_listeners())
        ui, self.clock = Ui(Listen("127.0.0.1", 0, tls=listen.tls)), env and env.clock
        async with run_node(
            store, env or Env(), listen, self.settings, ui, tchannel=TChannel(0), **options
        ) as node:
            yield node


def registration(name, data, **fields):
    day = seconds(86400)
    return pb.RegisterDomainRequest(
        name=name, data=data, workflow_execution_retention_period=day, **fields
    )


async def register_domains(node):
    """`shop` has `GROUPS`, and `bank` is the group `bankers`'."""
    await node.channel.call(methods.REGISTER_DOMAIN, registration("shop", GROUPS))
    bank = registration("bank", {"WRITE_GROUPS": "bankers"})
    await node.channel.call(methods.REGISTER_DOMAIN, bank)
