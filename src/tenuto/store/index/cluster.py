"""HTTP to an OpenSearch or Elasticsearch cluster.

Each maker's own client refuses the other's servers, and some of its own earlier ones.
"""

import asyncio
import logging
import re
import ssl
from typing import Any

import httpx
import msgspec

from tenuto.env import SECOND
from tenuto.store import urls
from tenuto.store.protocol import StoreError

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs every request.

_REMEDIES = {
    401: "Check the user and the password, or the API key, in its URL.",
    403: "Give its user the rights that docs/search-index.md lists, and check the disk's space.",
}


class Refused(StoreError):
    """The cluster answered, with an error."""

    def __init__(self, message: str, status: int, kind: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class Cluster:
    patience = 5 * SECOND

    def __init__(self, text: str) -> None:
        self._url = url = urls.parse(text)
        self.where = repr(url).rstrip("/")
        scheme = text.partition("://")[0].lower()
        if (
            scheme not in ("http", "https")
            or not url.hosts
            or not re.fullmatch(r"([a-z0-9][a-z0-9_-]{0,199})?", url.database)
            or url.options.keys() - {"ca", "api_key"}
        ):
            raise StoreError(
                "That is not a search index's URL. Write https://USER:PASSWORD@HOST:9200/NAME, "
                "with a NAME in lower case or none, and no options but ?ca=FILE and ?api_key=KEY."
            )
        try:
            trust = ssl.create_default_context(cafile=url.options.get("ca"))
        except OSError as error:
            raise StoreError(f"Cannot read the search index's ?ca= file: {error}") from None
        key = re.sub(r"\s", "+", url.options.get("api_key", ""))  # A + in a query is a space.
        self._hosts = [httpx.URL(scheme=scheme, host=host, port=port) for host, port in url.hosts]
        self._client = httpx.AsyncClient(
            auth=(url.user, url.password) if url.user else None,
            headers={b"authorization": f"ApiKey {key}".encode()} if key else {},
            verify=trust,
            timeout=None,
            trust_env=False,
        )

    async def call(self, method: str, path: str, body: Any = None, timeout: int = 0) -> Any:
        """Bytes are sent as lines of JSON, and anything else as JSON."""
        is_lines, host = isinstance(body, bytes), self._hosts[0]
        try:
            async with asyncio.timeout((timeout or self.patience) / SECOND):
                reply = await self._client.request(
                    method,
                    host.join(path),
                    content=body if is_lines or body is None else msgspec.json.encode(body),
                    headers={"content-type": f"application/{'x-ndjson' if is_lines else 'json'}"},
                )
        except (httpx.HTTPError, OSError) as error:
            if self._hosts[0] is host:
                self._hosts.append(self._hosts.pop(0))
            why = "no reply in time" if isinstance(error, TimeoutError) else self._url.scrub(error)
            raise StoreError(
                f"The search index at {self.where} cannot be reached: {why.rstrip('.')}. "
                "Workflows go on, and it catches up when it is back."
            ) from None
        try:
            answer = msgspec.json.decode(reply.content, type=dict[str, Any])
        except msgspec.DecodeError:
            raise self.refusal(reply.status_code, "that is not JSON") from None
        if not reply.is_success:
            raise self.refusal(reply.status_code, answer.get("error"))
        return answer

    def refusal(self, status: int, error: Any) -> Refused:
        kind, said = "", error
        while isinstance(error, dict):  # The innermost cause says most.
            kind, said = kind or error.get("type", ""), error.get("reason") or said
            error = error.get("caused_by") or next(iter(error.get("root_cause", ())), None)
        return Refused(
            f"The search index at {self.where} answered {status}: "
            f"{self._url.scrub(said)[:300].rstrip('.')}. {_REMEDIES.get(status, '')}".rstrip(),
            status,
            kind,
        )

    async def close(self) -> None:
        await self._client.aclose()
