"""Keeps other sites from reading or acting through the user's browser."""

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_EVERY_ADDRESS = {"", "0.0.0.0", "::"}


class Guards:
    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self._app = app
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        headers, app = Headers(scope=scope), self._app
        if not self._is_ours(headers.get("host", "")):
            why = "Tenuto's UI does not go by this name. Use 127.0.0.1, or allow it with --ui-host."
            app = PlainTextResponse(why, 403)
        elif _is_cross_site(scope["method"], headers):
            app = PlainTextResponse("Tenuto's UI refuses requests that another site makes.", 403)
        await app(scope, receive, send_guarded)

    def _is_ours(self, authority: str) -> bool:
        """A site can point its own name at this machine, but cannot make an address its own."""
        try:
            parts = urlsplit(f"//{authority}")
            if not parts.hostname or parts.netloc != authority or "@" in authority:
                return False
            if parts.hostname in self._hosts:
                return True
            address = ipaddress.ip_address(parts.hostname)
        except ValueError:
            return False
        return address.is_loopback or bool(self._hosts & _EVERY_ADDRESS)


def _is_cross_site(method: str, headers: Headers) -> bool:
    """Another port of this host is another site. A link from one may open a page, and no more."""
    site = headers.get("sec-fetch-site")
    if site is None:  # Browsers leave it out over plain HTTP, except on loopback.
        origin = headers.get("origin")
        return origin is not None and origin.partition("://")[2] != headers["host"]
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site not in ("same-origin", "none") and not follows_link
