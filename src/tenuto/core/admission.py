"""The letters that a run takes from its lanes. Each names a berth, and is for whoever has that."""

import contextlib

from tenuto.core import berths, closing, requests
from tenuto.core.letters import Letter
from tenuto.core.run import Run
from tenuto.core.state import Berth, Errand, Standing
from tenuto.core.workflow import Turn
from tenuto.wire import lanes, pb
from tenuto.wire.errors import CancelAlreadyRequested


def joined(_: Turn, run: Run, letter: Letter, standing: str | None) -> None:
    berth = berths.with_id(run, letter.message.run_id)
    if berth and letter.berth:
        # While the letter was on its way, a later state may have come from the other cluster.
        berth.is_doubted = berth.standing == Standing.HELD != letter.berth.standing
        berths.confirm(run)
    if berth and standing and berth.standing == Standing.ASKING:
        berth.standing = Standing[standing]


def receive(turn: Turn, letter: Letter) -> str | None:
    run, errand = turn.find(), letter.message.errand
    berth = berths.with_id(run, letter.message.run_id)
    if run is None or berth is None:
        return None
    if errand == Errand.OFFER:
        _admit(turn, run, berth)
    elif errand == Errand.DISCARD or (
        errand == Errand.OUST and run.queued and closing.has_cron(run)
    ):
        closing.discard(turn, run, lanes.DISCARDED + letter.event)
    elif errand == Errand.OUST:
        cause = f"Cancelled by lane {letter.event}"
        event = pb.WorkflowExecutionCancelRequestedEventAttributes(
            cause=cause, identity=closing.SERVER_IDENTITY
        )
        with contextlib.suppress(CancelAlreadyRequested):
            requests.cancel(turn, "", "", event)
    elif errand == Errand.EVICT:
        closing.terminate(turn, run, f"Terminated by lane {letter.event}", None)
    return run.run_id


def _admit(turn: Turn, run: Run, berth: Berth) -> None:
    if berth.standing != Standing.HELD:
        berth.standing = Standing.HELD
        berths.add_type(turn, run)
        berths.ask(run)
