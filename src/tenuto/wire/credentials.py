"""A client's token and TLS files, as flags and environment variables name them."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tenuto.wire.address import BadCredentials

if TYPE_CHECKING:
    from tenuto.wire.bearer import Token
    from tenuto.wire.tls import Tls

SYSTEM = "system"


def variable(name: str) -> str:
    return f"TENUTO_{name.upper()}"


@dataclass(frozen=True)
class Credentials:
    jwt: str = field(default="", repr=False)
    jwt_file: str = ""
    jwt_private_key: str = field(default="", repr=False)
    server_ca: str = ""
    server_name: str = ""
    client_cert: str = ""
    client_key: str = ""

    @classmethod
    def of_environment(cls) -> Self:
        return cls(*(os.environ.get(variable(each.name), "") for each in fields(cls)))

    def token(self) -> Token:
        """Empty for none. Raises `BadCredentials`."""
        if sum(map(bool, (self.jwt, self.jwt_file, self.jwt_private_key))) > 1:
            raise BadCredentials("Give only one of a token, a token's file and a private key.")
        if self.jwt_private_key:
            from tenuto.wire.signing import Signer

            return Signer(self.jwt_private_key).as_admin
        return Path(self.jwt_file) if self.jwt_file else self.jwt

    def tls(self) -> Tls | None:
        if not (self.server_ca or self.server_name or self.client_cert or self.client_key):
            return None
        from tenuto.wire.tls import Tls

        return Tls(
            ca_file=() if self.server_ca in ("", SYSTEM) else self.server_ca,
            cert_file=self.client_cert or None,
            key_file=self.client_key or None,
            server_name=self.server_name or None,
        )
