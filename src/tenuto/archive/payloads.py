"""Copies of the server's blobs in an archive, in the same chunks."""


def key(digest: str, index: int) -> str:
    return f"blobs/{digest[:2]}/{digest}.{index}"
