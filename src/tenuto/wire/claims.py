"""How Cadence's tokens travel and what they say, as both ends read them. Nothing here verifies."""

from collections.abc import Mapping
from typing import Any

from tenuto.env import SECOND

HEADER = "cadence-authorization"
OWN_ISSUER = "internal-jwt"

_LATEST_SECOND = 2**40


def bare(token: bytes) -> bytes:
    """Without the word that HTTP puts before it."""
    token = token.strip()
    return token[7:].lstrip() if token[:7].lower() == b"bearer " else token


def named(claims: Mapping[str, Any], name: str) -> Any:
    """Go matches a claim's name in any case."""
    return next((value for key, value in claims.items() if key.lower() == name), None)


def micros(claims: Mapping[str, Any], name: str) -> int | None:
    seconds = named(claims, name)
    is_valid = type(seconds) in (int, float) and 0 <= seconds < _LATEST_SECOND
    return int(seconds * SECOND) if is_valid else None


def expiry(claims: Mapping[str, Any]) -> int | None:
    """The earlier of `exp`, and of the older `TTL` after `iat`."""
    issued, life = micros(claims, "iat"), micros(claims, "ttl")
    ends = (micros(claims, "exp"), issued + life if issued and life else None)
    return min((end for end in ends if end is not None), default=None)
