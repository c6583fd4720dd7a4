"""Updates. One enters history as a signal and is answered by a marker; the run indexes both."""

from typing import NamedTuple

from tenuto.core.run import Run, update_part
from tenuto.core.workflow import Turn, signal_key
from tenuto.wire import reserved

_PENDING = b"0"


def request_id(update_id: str) -> str:
    return f"update/{update_id}"


def key(update_id: str) -> str:
    return signal_key(request_id(update_id))


def note_signal(run: Run, name: str) -> None:
    part = update_part(reserved.parse_update(name)[0])
    run.set_part(part, run.parts.get(part, _PENDING))


def note_marker(run: Run, event_id: int, name: str) -> None:
    run.set_part(update_part(name.partition(":")[2]), b"%d" % event_id)


def is_pending(run: Run, update_id: str) -> bool:
    return run.open and run.parts.get(update_part(update_id)) == _PENDING


def in_current(turn: Turn, update_id: str) -> str:
    run = turn.find()
    return run.run_id if run and update_part(update_id) in run.parts else ""


class Standing(NamedTuple):
    marker_id: int = 0
    is_pending: bool = False
    successor: str = ""  # Where to look next, if it is neither.


def standing(turn: Turn, run_id: str, update_id: str) -> Standing:
    run = turn.run(run_id)
    found = run.parts.get(update_part(update_id))
    if found is None:
        return Standing()
    return Standing(int(found), is_pending(run, update_id), run.live.successor)
