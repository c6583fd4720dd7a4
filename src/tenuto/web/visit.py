"""One request from a browser, with all that a page needs to answer it."""

import base64
import binascii
import uuid
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from tenuto.env import SECOND, Env
from tenuto.views import words
from tenuto.web import addresses, rendering
from tenuto.web.digests import Digests
from tenuto.web.once import Once
from tenuto.wire import claims, limits
from tenuto.wire.errors import ApiError, BadRequest, Code
from tenuto.wire.methods import Channel, Method
from tenuto.wire.replication import Where

if TYPE_CHECKING:
    from tenuto.auth.verifying import Verifier
    from tenuto.core.rights import Rights

COOKIE = "tenuto-token"
ROWS = 50
FORM_BYTES = 512 * limits.KIB  # Decoding this much holds the event loop for about 30 ms.
_FORM_FIELDS = 20
_STATUSES = {
    Code.INVALID_ARGUMENT: 400,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.FAILED_PRECONDITION: 409,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}


def status_of(error: ApiError) -> int:
    return _STATUSES.get(error.code, 500)


class Entrance(Protocol):
    """The way to the API. It makes no call itself, so the UI has no rights of its own."""

    @property
    def verifier(self) -> Verifier | None: ...

    def acting_for(self, token: bytes) -> Channel: ...


class Site:
    """What all visits share."""

    def __init__(self, entrance: Entrance, env: Env) -> None:
        self.channel_for, self.verifier = entrance.acting_for, entrance.verifier
        self.env = env
        self.assets = rendering.Assets()
        self.templates = rendering.templates(self.assets)
        self.digests = Digests()
        self.once = Once()


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.request = request
        self.names = {key: addresses.name_in(text) for key, text in request.path_params.items()}
        self.domain = self.names.get("domain", "")
        self.now = site.env.clock.now()
        self.is_post = request.method == "POST"
        self.form: dict[str, str] = {}
        self.where: Where | None = None  # Of the domain, once that is known to exist.
        self.rights: Rights | None = None  # Once the token is verified.
        self.credential, self.is_by_cookie = b"", False
        if site.verifier:
            header = request.headers.get(site.verifier.settings.web_header, "")
            if header.lower().startswith("basic "):  # A proxy's own password.
                header = ""
            given = request.headers.get(claims.HEADER) or header
            self.credential = (given or request.cookies.get(COOKIE, "")).encode()
            self.is_by_cookie = not given
        self.channel = site.channel_for(self.credential)

    def call[Q, R](
        self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND
    ) -> Awaitable[R]:
        return self.channel.call(method, request, timeout)

    def arg(self, name: str, default: str = "") -> str:
        """From the form, or else from the address."""
        return self.form.get(name, self.request.query_params.get(name, default))

    def number(self, name: str, default: int = 0) -> int:
        text = self.arg(name).strip() or str(default)
        if not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise BadRequest(f"{name!r} must be a whole number, not {words.cut(text, 40)!r}.")
        return int(text)

    def token(self) -> bytes:
        """The API's token for the page of a list that the address names."""
        try:
            return base64.urlsafe_b64decode(self.arg("after"))
        except binascii.Error, ValueError:
            raise BadRequest("The address names a page that is not valid. Was it cut?") from None

    def varied(self, **changes: object) -> str:
        """This page's address, with other arguments."""
        query = {**self.request.query_params, "done": ""} | changes
        for key, value in query.items():
            query[key] = base64.urlsafe_b64encode(value) if isinstance(value, bytes) else value
        return addresses.with_query(self.request.scope["path"], **query)

    async def read_form(self) -> None:
        kind = self.request.headers.get("content-type", "").partition(";")[0]
        if kind != "application/x-www-form-urlencoded":
            raise HTTPException(415, "The request must be a URL-encoded form.")
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > FORM_BYTES:
                limit = words.size(FORM_BYTES)
                raise HTTPException(413, f"The form is above {limit}. Send it with the CLI.")
        try:
            pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_FORM_FIELDS)
        except ValueError as error:
            raise BadRequest(f"The form is malformed: {error}.") from None
        self.form = {key: value.replace("\r\n", "\n") for key, value in pairs}

    def request_id(self) -> str:
        """The same for a form that is sent again, and another if it was edited in between."""
        if not self.form.get("form_id"):
            raise BadRequest("The form has no id. Open it again.")
        content = repr((self.request.scope["path"], sorted(self.form.items())))
        return str(uuid.uuid5(uuid.NAMESPACE_URL, content))

    def page(self, template: str, code: int = 200, /, **values: Any) -> Response:
        shared = {"visit": self, "domain": self.domain, "now": self.now}
        return HTMLResponse(
            self.site.templates.get_template(template).render(shared | values), code
        )
