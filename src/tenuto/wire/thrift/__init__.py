"""Cadence's messages and calls as Thrift has them, for TChannel and for the history export."""
