"""Orders of events that the simulator meets about once in a thousand seeds."""

from types import SimpleNamespace

import pytest

from tenuto.api import regions
from tenuto.api.call import Call
from tenuto.api.routes import ROUTES
from tenuto.core import admission
from tenuto.core.run import Run
from tenuto.core.state import Berth, Errand, Facts, Live, Message, Standing
from tenuto.env import MINUTE
from tenuto.wire import methods, pb
from tenuto.wire.errors import Unavailable, not_active
from tenuto.wire.service import Caller


@pytest.mark.parametrize(("told", "again"), [(Standing.ASKING, True), (Standing.HELD, False)])
def test_a_holder_whose_letter_said_that_it_waits_tells_its_lane_again(told, again):
    berth = Berth("key:k", None, "berth", Standing.HELD, is_doubted=True)
    run = Run("run", Facts(), Live(berths=[berth]))
    sent = Message(Errand.JOIN, 1, "", "tenuto-lane:key:k", "berth")
    letter = SimpleNamespace(message=sent, berth=Berth("key:k", None, "berth", told))
    admission.joined(None, run, letter, "WAITING")
    assert berth.is_doubted == again and list(run.each(Message)) == [sent] * again


async def test_a_handover_that_begins_during_a_call_gives_an_error_that_clients_retry(server):
    call, here = Call(server.engine, Caller(), MINUTE), server.engine.group.here
    route, request = ROUTES[methods.SIGNAL.path], pb.SignalWorkflowExecutionRequest()
    with pytest.raises(Unavailable, match="not yet active"):
        await regions.forward(route, call, request, not_active("shop", here, here), None)
