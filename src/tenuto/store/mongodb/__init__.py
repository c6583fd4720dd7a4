"""The store on a MongoDB replica set."""

from tenuto.store.mongodb.database import connect

__all__ = ["connect"]
