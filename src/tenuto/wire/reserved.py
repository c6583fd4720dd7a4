"""The names under which Tenuto's additions travel in Cadence's headers, signals and markers."""

from urllib.parse import quote, unquote

HEADER_PREFIX = "tenuto-"

CARRIED_SIGNALS = "tenuto-signals"
"""On a continue-as-new: a `History` of the signals that the code held back, which may be empty.

The next run gets those, and then the ones that arrived during the decision.
"""

BEHIND = "tenuto-behind"
"""As the message of an answered query: the code is holding signals back for its next run."""

ARCHIVED = "tenuto-archived"
"""In the partition config of a description that comes from an archive."""

SESSION_CREATION = "internalSessionCreationActivity"
"""The activity that runs for as long as its session does, as Go names it."""

UPDATE = "Update:"
"""A signal that carries an update, and the query that validates it. See `update_signal`."""

UPDATE_DONE, UPDATE_FAILED, UPDATE_REJECTED = "UpdateDone:", "UpdateFailed:", "UpdateRejected:"
"""With the update's id, the marker that holds its outcome."""

UPDATE_OUTCOMES = (UPDATE_DONE, UPDATE_FAILED, UPDATE_REJECTED)


def update_signal(update_id: str, name: str) -> str:
    return f"{UPDATE}{quote(update_id, safe='')}:{name}"


def parse_update(signal: str) -> tuple[str, str]:
    """Its id and its handler's name."""
    update_id, _, name = signal.removeprefix(UPDATE).partition(":")
    return unquote(update_id), name
