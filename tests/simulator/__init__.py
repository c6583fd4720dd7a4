"""The real engine, link and SDK in one process, with faults, wholly determined by a seed."""
