"""Signs tokens with a private key, as Cadence's CLI and clients do."""

import time
from pathlib import Path
from typing import Any

from tenuto.wire import claims
from tenuto.wire.address import BadCredentials, unreadable

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class Signer:
    def __init__(self, key_file: str) -> None:
        """Raises `BadCredentials`."""
        try:
            import jwt
            from cryptography.exceptions import UnsupportedAlgorithm
            from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
            from cryptography.hazmat.primitives.serialization import load_pem_private_key
        except ImportError:
            raise BadCredentials("Signing needs an extra: pip install 'tenuto[auth]'") from None
        try:
            key: Any = load_pem_private_key(Path(key_file).read_bytes(), None)
        except OSError as error:
            raise BadCredentials(unreadable(key_file, error)) from None
        except ValueError, TypeError, UnsupportedAlgorithm:
            raise BadCredentials(
                f"{key_file} is not a private key in PEM with no password."
            ) from None
        if isinstance(key, rsa.RSAPrivateKey):
            algorithm = "RS256"
        elif isinstance(key, ed25519.Ed25519PrivateKey):
            algorithm = "EdDSA"
        elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
            algorithm = _CURVES[key.curve.name]
        else:
            raise BadCredentials(f"The key in {key_file} is not RSA, Ed25519 or on a NIST curve.")
        self._key, self._encode = jwt.Key.load(key, algorithm), jwt.encode

    def sign(self, seconds: int, **said: object) -> str:
        now = int(time.time())
        payload = {"iss": claims.OWN_ISSUER, "iat": now, "exp": now + seconds, **said}
        return self._encode(payload, self._key)

    def as_admin(self) -> str:
        return self.sign(600, Admin=True)
