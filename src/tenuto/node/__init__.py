"""Wires one server together, and starts and stops it."""
