"""Addresses as people write them."""

import contextlib
import re
import urllib.parse

DEFAULT_STORE = "sqlite:///tenuto.db"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 7833
TCHANNEL_OFFSET = 100  # Above the gRPC port, as Cadence has it.
DEFAULT_ADDRESS = f"{DEFAULT_HOST}:{DEFAULT_PORT}"


class BadAddress(ValueError):
    """An address is malformed, or cannot be listened on."""


class BadCredentials(ValueError):
    """A token, a key or a certificate cannot be used."""


def unreadable(path: object, error: OSError) -> str:
    """A secret is easily given in place of its file's name, and must not reach a log."""
    if re.search(r"-----BEGIN|eyJ[\w-]+\.eyJ|[\w+/=]{200}|\n", str(path)):
        return "Cannot read a file: what is given as its name looks like a key or a token."
    return f"Cannot read {path}: {error.strerror}."


def split_address(address: str, port: int = DEFAULT_PORT) -> tuple[str, int]:
    """The host and port of `host`, `host:port` or `:port`."""
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"//{address.strip()}")
        if parts.netloc and not parts.path:
            return (
                parts.hostname or DEFAULT_HOST,
                port if parts.port is None else parts.port,
            )
    raise BadAddress(f"{address!r} is not an address. Write it as host:port, as in 127.0.0.1:7833.")


def split_addresses(addresses: str) -> list[str]:
    """Of a server, or with commas between them of several nodes of a cluster."""
    found = [each.strip() for each in addresses.split(",") if each.strip()] or [addresses]
    for each in found:
        split_address(each)
    return found
