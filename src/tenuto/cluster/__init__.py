"""Nodes that share a store: who they are, which has which shard, and the calls between them."""
