"""Copies a domain from another cluster, as a client of both. It only reads the source."""
