"""Payloads, failures, events and runs in words for a person, for the CLI and the web UI.

The results are plain text that may hold any character. Whoever shows them must escape them.
"""
