"""A call that a busy server holds up shows nothing once its token has expired."""

import asyncio
import dataclasses

import pytest

from support import decisions as d
from support.clock import settle
from support.faults import FaultyStore
from support.security import register_domains
from support.server import Server
from tenuto.env import MINUTE
from tenuto.wire import methods, pb
from tenuto.wire.errors import BadToken, DeadlineExceeded, NotFound


@pytest.fixture
async def server(secured):
    """Its gate lets one call through for each commit."""
    async with Server(dataclasses.replace(secured.settings, gate_width=1), FaultyStore) as running:
        secured.clock, running.domain = running.clock, "shop"
        await register_domains(running.node)
        yield running
        running.store.gate.set()


def execute(server, caller):
    request = pb.StartWorkflowExecutionRequest(**server.spec())
    return asyncio.ensure_future(server.api.serve(methods.EXECUTE.path, request, caller, MINUTE))


async def stall(server, seconds):
    server.store.gate.clear()
    await server.clock.advance(seconds)
    server.store.gate.set()
    await settle()


async def fill_gate(server, secured):
    spec = server.spec("ahead", tasks="other")
    server.store.gate.clear()
    ahead = server.begin("StartWorkflowExecution", caller=secured.caller("writers"), **spec)
    await settle()
    return ahead


@pytest.mark.parametrize("where", ["gate", "store"])
async def test_what_an_execute_has_waited_comes_off_its_wait_for_the_result(server, secured, where):
    if where == "gate":
        await fill_gate(server, secured)
    executing = execute(server, secured.caller("writers", life=10))
    await stall(server, 1.5)
    await server.clock.advance(8.4)
    assert not executing.done()
    await server.clock.advance(0.09)
    assert executing.done() and executing.result().history == b""


async def test_a_result_that_lands_after_the_tokens_end_is_not_shown(server, secured):
    worker, writer = secured.caller("workers"), secured.caller("writers", life=5)
    executing = execute(server, writer)
    await settle()
    task = await server.decision(caller=worker)
    server.store.gate.clear()
    answer = {"task_token": task.task_token, "decisions": [d.complete()], "caller": worker}
    answering = server.begin("RespondDecisionTaskCompleted", **answer)
    await stall(server, 6)
    await answering
    with pytest.raises(BadToken, match="expired while the call waited"):
        await executing


async def test_a_query_that_waited_at_the_gate_ends_before_its_token(server, secured):
    writer = secured.caller("writers", life=10)
    await server.call("StartWorkflowExecution", caller=writer, **server.spec())
    await server.answer(await server.decision(caller=writer), caller=writer)
    await fill_gate(server, secured)
    run = {"workflow_execution": {"workflow_id": "w"}}
    asking = server.begin("QueryWorkflow", query={"query_type": "q"}, caller=writer, **run)
    await stall(server, 1.5)
    await server.clock.advance(8.49)
    assert asking.done() and isinstance(asking.exception(), DeadlineExceeded)


async def test_a_call_whose_token_expires_at_the_gate_does_not_pass(server, secured):
    await fill_gate(server, secured)
    writer = secured.caller("writers", life=1)
    starting = server.begin("StartWorkflowExecution", caller=writer, **server.spec())
    await stall(server, 1.5)
    with pytest.raises(BadToken, match="expired while the call waited"):
        await starting
    with pytest.raises(NotFound):
        await server.on("DescribeWorkflowExecution", caller=secured.caller("readers"))
