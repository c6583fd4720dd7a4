"""What a cassandra:// URL may say."""

import re
from typing import Annotated, Literal

import msgspec

from tenuto.store.protocol import StoreError
from tenuto.store.urls import Url

PORT = 9042


class Options(msgspec.Struct, forbid_unknown_fields=True):
    replication_factor: Annotated[int, msgspec.Meta(ge=1)] = 3
    datacenter: str = ""
    commitlog_sync: Literal["batch", "group", "periodic"] = "batch"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5  # Seconds, for one request.
    tls: bool = False
    tls_ca: str = ""


def read(url: Url) -> Options:
    if not url.hosts or not re.fullmatch(r"[a-z][a-z0-9_]{0,47}", url.database):
        raise StoreError(
            f"{url} needs a host and a keyspace, as in cassandra://HOST/tenuto. A keyspace's name "
            "has up to 48 lower-case letters, digits and underscores, and starts with a letter."
        )
    if len({port or PORT for _, port in url.hosts}) > 1:
        raise StoreError(f"The hosts of {url} must all have the same port.")
    try:
        return msgspec.convert(url.options, Options, strict=False)
    except msgspec.ValidationError as error:
        raise StoreError(
            f"{url} has a bad option: {url.scrub(error)}. "
            f"The options are {', '.join(Options.__struct_fields__)}."
        ) from None
