"""What a MySQL URL asks for. Its TLS options have the names that PostgreSQL's have."""

import ssl
from typing import Any

from tenuto.store.protocol import StoreError
from tenuto.store.urls import Url

_OPTIONS = ("socket", "sslcert", "sslkey", "sslmode", "sslrootcert")
_MODES = ("disable", "require", "verify-ca", "verify-full")


def arguments(url: Url) -> dict[str, Any]:
    """For asyncmy's `connect`."""
    if set(url.options) - set(_OPTIONS):
        raise StoreError(f"{url!r} has an unknown option. MySQL's are {', '.join(_OPTIONS)}.")
    if len(url.hosts) > 1 or not url.database:
        raise StoreError(f"{url!r} must name one host and a database: mysql://USER@HOST/DATABASE.")
    host, port = url.hosts[0] if url.hosts else ("localhost", None)
    tls = _tls(url)
    return {
        "host": host,
        "port": port or 3306,
        "unix_socket": url.options.get("socket"),
        "user": url.user,
        "password": url.password.encode(),
        "database": url.database,
        "ssl": tls,
        "allow_public_key_retrieval": tls is None,  # Else a password could not be sent at all.
    }


def _tls(url: Url) -> ssl.SSLContext | None:
    options = url.options
    usual = "disable" if "socket" in options else "require"
    mode = options.get("sslmode", "verify-full" if "sslrootcert" in options else usual)
    if mode not in _MODES:
        raise StoreError(f"The sslmode of {url!r} must be one of {', '.join(_MODES)}.")
    if mode == "disable":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full"
    try:
        if "sslrootcert" in options:
            context.load_verify_locations(options["sslrootcert"])
        elif mode == "require":
            context.verify_mode = ssl.CERT_NONE
        else:
            context.load_default_certs()
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"))
    except OSError as error:
        raise StoreError(
            f"Cannot read the sslrootcert, sslcert or sslkey of {url!r}: {error}"
        ) from None
    return context
