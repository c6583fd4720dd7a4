"""Where large payloads are kept: a folder, a cloud's object store, or a user's own object.

A store holds bytes under a key. References, hashes and verification belong to the SDK.
"""

from tenuto.blobs.opening import open_blobs
from tenuto.blobs.protocol import BlobError, Blobs, BlobStore

__all__ = ["BlobError", "BlobStore", "Blobs", "open_blobs"]
