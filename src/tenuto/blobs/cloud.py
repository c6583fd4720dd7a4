"""Blobs in S3, Cloud Storage or Azure. Only this module needs obstore."""

import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta

from obstore.exceptions import BaseError, UnknownConfigurationKeyError
from obstore.store import AzureStore, GCSStore, S3Store

from tenuto.blobs.redaction import redacted
from tenuto.env import Threads

PART_BYTES = 5 << 20  # The least that S3 takes. Anything larger goes up in parts.
PARTS_AT_ONCE = 4

# obstore gives a whole request 30 s, which no large download meets. Silence is bounded instead.
# Sending a part counts as silence, so four parts in two minutes need 1.4 Mbit/s.
_TIMEOUTS = {"timeout": "1day", "read_timeout": "2min", "connect_timeout": "5s"}
_RETRIES = {
    "max_retries": 5,
    "retry_timeout": timedelta(minutes=2),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=5)},
}

_Store = S3Store | GCSStore | AzureStore
_STORES: dict[str, Callable[..., _Store]] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_ENDPOINT_SETTING = re.compile(r"(aws_|azure_|azure_storage_|google_)?(endpoint(_url)?|base_url)")
# obstore takes the settings of its HTTP client apart from those of the store.
_CLIENT_SETTING = re.compile(
    r"(allow|http[12]|pool|proxy)_\w+|(connect_|read_)?timeout"
    r"|default_content_type|randomize_addresses|root_certificate|user_agent"
)


class Cloud:
    def __init__(
        self, scheme: str, bucket: str, prefix: str, settings: Mapping[str, str], threads: Threads
    ) -> None:
        self._threads = threads
        config, client = _options(scheme, settings)
        try:
            self._store = _STORES[scheme](
                bucket,
                prefix=prefix or None,
                config=config,
                client_options=client,
                retry_config=_RETRIES,
            )
        except (BaseError, ValueError) as error:
            unknown = isinstance(error, UnknownConfigurationKeyError)
            raise ValueError(
                f"The blob store {scheme}://{bucket} has {'an unknown' if unknown else 'a bad'} "
                f"setting: {redacted(error, settings).rstrip('.')}. "
                "The URL's query takes obstore's settings, such as endpoint."
            ) from None

    async def put(self, key: str, data: bytes) -> None:
        try:
            await self._store.put_async(
                key, data, chunk_size=PART_BYTES, max_concurrency=PARTS_AT_ONCE
            )
        except BaseError as error:
            # On Azure, the first upload of a key to finish discards the parts of the others.
            # A key names its content, so that upload has done this one's work.
            overtaken = "InvalidBlockList" in str(error)
            if not overtaken or (await self._store.head_async(key))["size"] != len(data):
                raise

    async def get(self, key: str) -> bytes | None:
        try:
            reply = await self._store.get_async(key)
        except FileNotFoundError:
            return None
        # Copying it in one piece would hold the GIL throughout. Joining large `bytes` lets go.
        parts = [bytes(part) async for part in reply.stream(PART_BYTES)]
        return parts[0] if len(parts) == 1 else await self._threads.run(lambda: b"".join(parts))

    async def keys(self, folder: str, after: str, limit: int) -> list[str]:
        """obstore promises no order, but S3, Cloud Storage and Azure each list by name."""
        found: list[str] = []
        async for page in self._store.list(folder, offset=f"{folder}/{after}", chunk_size=limit):
            keys = (each["path"].removeprefix(f"{folder}/") for each in page)
            found += (key for key in keys if key > after)  # Azurite ignores the offset.
            if len(found) >= limit:
                break
        return found[:limit]


def _options(scheme: str, settings: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The store's settings, and its HTTP client's."""
    client = {name: value for name, value in settings.items() if _CLIENT_SETTING.fullmatch(name)}
    config = {name: value for name, value in settings.items() if name not in client}
    endpoints = [value for name, value in config.items() if _ENDPOINT_SETTING.fullmatch(name)]
    if endpoints and scheme == "s3":
        # Otherwise AWS_ENDPOINT_URL_S3 would win over the URL.
        config.setdefault("aws_endpoint_url_s3", endpoints[0])
    endpoints += [os.environ[name] for name in _ENDPOINT_VARIABLES[scheme] if name in os.environ]
    if endpoints:
        if not re.match(r"https?://[^\s/]\S*\Z", endpoints[0]):
            raise ValueError("A blob store's endpoint must be a URL, as in http://127.0.0.1:9000.")
        if endpoints[0].startswith("http://"):
            client.setdefault("allow_http", "true")
    return config, _TIMEOUTS | client
