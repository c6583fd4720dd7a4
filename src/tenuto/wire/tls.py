"""TLS for both ends of a connection. A new connection gets the files as they are at that time."""

import contextlib
import logging
import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

from tenuto.wire.address import BadCredentials, unreadable

log = logging.getLogger(__name__)

type File = str | os.PathLike[str]

_NOT_TLS = {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"}
_WRONG_NAME = {62, 64}  # OpenSSL's codes for a mismatch of the host and of the IP address.
_UNKNOWN_SIGNER = {2, 18, 19, 20, 21}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """A client's PEM files. Without `ca_file` it trusts the system's authorities.

    `cert_file` and `key_file` are for a server that asks for a certificate. `server_name` is the
    name in the server's own, if that is not the host in its address.
    """

    ca_file: File | Sequence[File] = ()
    cert_file: File | None = None
    key_file: File | None = None
    server_name: str | None = None

    @property
    def _authorities(self) -> Sequence[File]:
        return [self.ca_file] if isinstance(self.ca_file, str | os.PathLike) else self.ca_file


def _contents(files: Tls) -> list[bytes | None]:
    """Times and sizes can stay the same through a renewal, and these files are small."""

    def read(path: File) -> bytes | None:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read()
        return None

    return [read(path) for path in (*files._authorities, files.cert_file, files.key_file) if path]


@contextlib.contextmanager
def _reading(*paths: File, wrong: str) -> Iterator[None]:
    for path in paths:
        try:
            open(path).close()
        except OSError as error:
            raise BadCredentials(unreadable(path, error)) from None
    try:
        yield
    except OSError:
        raise BadCredentials(wrong) from None


def _load(context: ssl.SSLContext, files: Tls, protocol: str | None) -> ssl.SSLContext:
    cert, key = files.cert_file, files.key_file or files.cert_file

    def no_password() -> NoReturn:  # OpenSSL would ask for it on the terminal.
        raise BadCredentials(f"The key in {key} has a password. `openssl pkey` removes it.")

    for path in files._authorities:
        with _reading(path, wrong=f"{path} has no certificate in PEM."):
            context.load_verify_locations(path)
    if key and not cert:
        raise BadCredentials(f"The key {key} needs its certificate.")
    if cert and key:
        with _reading(
            cert, key, wrong=f"{cert} and {key} are not a certificate and its key, in PEM."
        ):
            context.load_cert_chain(cert, key, no_password)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate may be the authority.
    if protocol:
        context.set_alpn_protocols([protocol])
    return context


class _Renewing:
    """A renewal that is broken or half done leaves the last good files in use."""

    def __init__(self, files: Tls, make: Callable[[], ssl.SSLContext]) -> None:
        self._files, self._make = files, make
        self._seen, self._context = _contents(files), make()

    def current(self) -> ssl.SSLContext:
        if (seen := _contents(self._files)) != self._seen:
            self._seen = seen
            try:
                self._context = self._make()
            except BadCredentials as error:
                log.warning("%s The earlier files stay in use.", error)
        return self._context


@dataclass(frozen=True)
class ServerTls:
    files: Tls
    """Also those with which the server calls other nodes and clusters."""

    is_mutual: bool = False

    def context(self, protocol: str | None = None) -> ssl.SSLContext:
        """For one listener. Raises `BadCredentials`."""

        def make() -> ssl.SSLContext:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED if self.is_mutual else ssl.CERT_NONE
            # A resumed session would skip the check against an authority that has changed.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
            return _load(context, self.files, protocol)

        def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = renewing.current()

        renewing = _Renewing(self.files, make)
        first = renewing.current()
        first.sni_callback = choose  # It is called for a client that names no host too.
        return first


class ClientTls:
    def __init__(self, files: Tls) -> None:
        """Raises `BadCredentials`."""

        def make() -> ssl.SSLContext:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if not files._authorities:
                context.load_default_certs()
            return _load(context, files, "h2")

        self.files = files
        self.context = _Renewing(files, make).current


class Mismatch(ConnectionError):
    """Something listens, but the two ends do not agree. The message says what to change."""


def mismatch(error: Exception, tls: ClientTls | None, *, is_connected: bool) -> Mismatch | None:
    """What a failure means before the server's first reply, if it may be about TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        why = f"its certificate is refused: {error.verify_message.rstrip('.')}"
        if error.verify_code in _UNKNOWN_SIGNER:
            why += ". Give its authority's by --tls_cert_path or TENUTO_SERVER_CA"
        elif error.verify_code in _WRONG_NAME:
            why += ". Use a name that it has, in the address or in TENUTO_SERVER_NAME"
    elif tls is None:
        if not is_connected:
            return None
        why = (
            "it hung up, or speaks no gRPC. If it has TLS, give --tls_cert_path or TENUTO_SERVER_CA"
        )
    elif is_connected:  # In TLS 1.3 a client learns only now that its certificate was refused.
        why = (
            "it hung up after the TLS handshake, so it may not trust this client's certificate"
            if tls.files.cert_file
            else "it hung up after the TLS handshake, so it may want a client's certificate. "
            "Give one by TENUTO_CLIENT_CERT and TENUTO_CLIENT_KEY"
        )
    elif isinstance(error, ssl.SSLError) and error.reason not in _NOT_TLS:
        why = f"the TLS handshake failed with {error.reason}"
    elif isinstance(error, ssl.SSLError | ConnectionResetError):
        why = "it does not answer in TLS. Turn that on there, or off here"
    else:
        return None
    return Mismatch(why)
