"""The `tls` and `auth` sections of a server's configuration."""

import ipaddress
import re
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from tenuto.configuring import Section

if TYPE_CHECKING:
    from tenuto.wire.tls import ServerTls


class TlsSettings(Section, frozen=True):
    cert_file: str = ""
    key_file: str = ""
    ca_files: tuple[str, ...] = ()
    require_client_auth: bool = False
    server_name: str = ""  # In the certificates of the other nodes, if not their addresses.

    def __post_init__(self) -> None:
        if not (self.cert_file and self.key_file):
            raise ValueError("TLS needs both a certFile and a keyFile")
        if self.require_client_auth and not self.ca_files:
            raise ValueError("requireClientAuth needs caFiles, or any public certificate would do")

    def for_listeners(self) -> ServerTls:
        """Raises `BadCredentials`."""
        from tenuto.wire.tls import ServerTls, Tls

        files = Tls(
            ca_file=self.ca_files,
            cert_file=self.cert_file,
            key_file=self.key_file,
            server_name=self.server_name or None,
        )
        (tls := ServerTls(files, self.require_client_auth)).context()
        return tls


class AuthSettings(Section, frozen=True):
    public_key_file: str = ""
    jwks_url: str = ""
    issuer: str = ""
    audience: str = ""
    groups_path: str = ""
    admin_path: str = ""
    max_token_seconds: Annotated[int, Meta(ge=10)] = 86_400
    web_header: str = "authorization"

    def __post_init__(self) -> None:
        if not (self.public_key_file or self.jwks_url):
            raise ValueError("Authorization needs a publicKeyFile or a jwksUrl")
        if self.jwks_url and not _is_private(self.jwks_url):
            raise ValueError("jwksUrl must begin with https://, unless its host is loopback")
        if "@" in urlsplit(self.jwks_url).netloc:
            raise ValueError("jwksUrl cannot have a user or a password")
        if not self.jwks_url and (
            self.issuer or self.audience or self.groups_path or self.admin_path
        ):
            raise ValueError("issuer, audience, groupsPath and adminPath need a jwksUrl")
        if not re.fullmatch(r"[\w-]+", self.web_header, re.ASCII):
            raise ValueError("webHeader must be the name of a header")


def _is_private(url: str) -> bool:
    """Whoever could change the keys on their way could sign any token."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme != "http":
            return parts.scheme == "https" and bool(host)
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
