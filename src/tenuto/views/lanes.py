"""A lane's policy."""

from tenuto.wire.lanes import Policy


def policy(of: Policy) -> str:
    """With only the settings that have an effect."""
    is_serial = of.policy != "parallel"
    parts = {
        of.policy: True,
        f"limit {of.limit}": is_serial,
        f"queue {of.queue}": of.policy == "serial_wait" or (of.binds and not is_serial),
        f"wait {of.wait:g}s": of.wait,
        f"grace {of.grace:g}s": of.policy == "serial_priority",
        f"rate {of.rate:g} per {of.per:g}s": of.rate,
        f"debounce {of.debounce:g}s": of.debounce,
    }
    return ", ".join(part for part, applies in parts.items() if applies)
