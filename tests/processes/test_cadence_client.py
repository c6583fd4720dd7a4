"""Programs written with Cadence's own Python client, against `tenuto server`."""

import asyncio
from datetime import timedelta

import cadence
import pytest
from cadence import workflow
from cadence.error import WorkflowExecutionAlreadyStartedError
from cadence.worker import Worker

import tenuto
from tenuto.wire import pb

registry = cadence.Registry()
calls = []
MINUTE = timedelta(minutes=1)
RETRIED = {
    "start_to_close_timeout": timedelta(seconds=10),
    "schedule_to_close_timeout": MINUTE,
    "retry_policy": {
        "initial_interval": timedelta(seconds=1),
        "backoff_coefficient": 1.0,
        "maximum_attempts": 5,
    },
}


@registry.activity(name="step")
async def step(name: str, count: int) -> str:
    calls.append(name)
    return name * count


@registry.workflow(name="Label")
class Label:
    @workflow.run
    async def run(self, text: str, again: bool) -> str:
        if again:
            workflow.continue_as_new(text.upper(), False)
        return text


@registry.workflow(name="Order")
class Order:
    def __init__(self):
        self.approver = ""

    @workflow.run
    async def run(self) -> str:
        first = await workflow.execute_activity("step", str, "a", 2, **RETRIED)
        await workflow.wait_condition(lambda: bool(self.approver))
        await workflow.sleep(timedelta(seconds=1))
        second = await workflow.execute_activity("step", str, self.approver, 1, **RETRIED)
        return await workflow.execute_child_workflow(
            "Label", str, first + second, True, execution_start_to_close_timeout=MINUTE
        )

    @workflow.signal(name="approve")
    def approve(self, approver: str) -> None:
        self.approver = approver


async def history(client, **fields):
    request = pb.GetWorkflowExecutionHistoryRequest(
        domain="default", workflow_execution={"workflow_id": "o"}, **fields
    )
    return (await client.workflow_stub.GetWorkflowExecutionHistory(request)).history.events


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed"])
async def test_a_workflow_finishes(processes, killed):
    calls.clear()
    server = await processes.server()
    options = {"workflow_id": "o", "task_list": "t", "execution_start_to_close_timeout": MINUTE}
    async with (
        cadence.Client(domain="default", target=processes.address) as client,
        Worker(client, "t", registry),
    ):
        await client.start_workflow("Order", **options)
        with pytest.raises(WorkflowExecutionAlreadyStartedError):
            await client.start_workflow("Order", **options)
        while len(await history(client)) < 10:
            await asyncio.sleep(0.02)
        await client.signal_workflow("o", "", "approve", "b")
        if killed:
            await processes.end(server)
            await processes.server()
        close = {"history_event_filter_type": pb.EVENT_FILTER_TYPE_CLOSE_EVENT}
        while not (events := await history(client, wait_for_new_event=True, **close)):
            pass
    assert events[0].workflow_execution_completed_event_attributes.result.data == b'"AAB"'
    assert calls == ["a", "b"] or (killed and calls == ["a", "b", "b"])  # A late kill strikes it.


async def test_our_workflow_calls_an_activity_on_their_worker(processes):
    @tenuto.activity(name="step", task_list="theirs")
    async def remote(name: str, count: int) -> str:
        raise AssertionError("It must run on Cadence's worker.")

    @tenuto.workflow
    async def flow() -> str:
        return await remote("é", 3)

    await processes.server()
    async with (
        cadence.Client(domain="default", target=processes.address) as theirs,
        Worker(theirs, "theirs", registry),
        tenuto.connect(processes.address) as client,
        tenuto.Worker(client, "default", [flow]),
    ):
        assert await client.execute(flow) == "ééé"
