"""Finds the references to the server's own blobs in anything serialized.

The SDK offloads last, so a reference stands in clear at the top of its payload, and protobuf and
MessagePack both keep bytes as they are. No event or part has to be parsed.
"""

import re

MARK = b"\x02tenuto/"
BLOB = MARK + b"1 blob"

_ON_SERVER = re.compile(re.escape(BLOB) + rb" ([0-9a-f]{64}) [1-9][0-9]{0,9} server\n")


def on_server(digest: str, size: int) -> bytes:
    return BLOB + f" {digest} {size} server\n".encode()


def digests(data: bytes) -> list[str]:
    """Each once. They are of blobs in the domain that the data belongs to."""
    return list(dict.fromkeys(each.decode() for each in _ON_SERVER.findall(data)))
