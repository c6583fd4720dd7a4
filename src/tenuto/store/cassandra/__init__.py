"""The store on Apache Cassandra. `journal` says how a commit is made atomic and fenced."""

from tenuto.store.cassandra.database import connect

__all__ = ["connect"]
