"""The rules of a run, without I/O.

A transition takes a `Turn`, which holds the time, and a run. It checks first and then changes the
run in place. It never awaits, so it needs no lock, and an `ApiError` means that the request was
not applied. What it leaves in the run (events, ready tasks, outbox messages) is its effect.
"""
