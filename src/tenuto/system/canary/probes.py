"""The activities by which the cases call the server as a client would."""

import contextlib
import copy
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from tenuto.core.builtin import BATCHER
from tenuto.env import MINUTE, SECOND
from tenuto.sdk import remote
from tenuto.sdk.activities import activity
from tenuto.sdk.client import Client
from tenuto.sdk.context import current_activity
from tenuto.sdk.failures import Failure, UpdateError
from tenuto.sdk.handle import Handle
from tenuto.sdk.remote import RemoteRun
from tenuto.sdk.retry import Retry
from tenuto.sdk.workflows import Workflow
from tenuto.system.canary.subjects import NOBODY, Box, Unserved, expect
from tenuto.wire import batches, methods, pb, references
from tenuto.wire.errors import BadRequest, DomainExists, NotFound
from tenuto.wire.values import duration, instant, timestamp

ARCHIVAL_DOMAIN = "canary-archival-domain"

_POLL = SECOND // 4
_PATIENCE = MINUTE
_LIFE = timedelta(minutes=10)  # Of a run that a failed case leaves behind.
_BOX = Box.run.options(task_list=NOBODY, timeout=_LIFE)
_JOB = Workflow.named(batches.TYPE, returns=batches.Progress).options(task_list=batches.TASK_LIST)
_POLL_DECISION = methods.cadence(pb.PollForDecisionTaskRequest, pb.PollForDecisionTaskResponse)
_DECIDE = methods.cadence(
    pb.RespondDecisionTaskCompletedRequest, pb.RespondDecisionTaskCompletedResponse
)

probe = activity(retry=Retry(attempts=2, unless=("BadRequest", "NotFound")))


def other_domain(domain: str) -> str:
    return f"{domain}-cross-cluster"


class Probes:
    def __init__(self, client: Client) -> None:
        self._client = client

    def _in(self, domain: str) -> Client:
        return Client(self._client.channel, domain, self._client.env)

    def _run(self, workflow_id: str, run_id: str = "", domain: str = "") -> RemoteRun:
        return RemoteRun(self._client.call, domain or self._client.domain, workflow_id, run_id)

    def _box(self, workflow_id: str) -> Handle[Box, Any]:
        return self._client.handle(Box.run.options(id=workflow_id))

    async def _until[T](self, what: str, look: Callable[[], Awaitable[T]]) -> T:
        for _ in range(_PATIENCE // _POLL):
            with contextlib.suppress(NotFound):
                if found := await look():
                    return found
            await self._client.env.sleep(_POLL)
        raise Failure(f"After {_PATIENCE // SECOND} s, {what} has not happened.")

    @probe
    async def signal(self, workflow_id: str, run_id: str, thing: str) -> None:
        request = pb.SignalWorkflowExecutionRequest(
            signal_name=Box.put.name,
            signal_input=pb.Payload(data=Box.put.shape.encode_arguments((thing,), {})),
            request_id=current_activity().idempotency_key,
            **self._run(workflow_id, run_id).named(),
        )
        await self._client.call(methods.SIGNAL, request)

    @probe
    async def cancel(self, workflow_id: str, run_id: str) -> None:
        request = pb.RequestCancelWorkflowExecutionRequest(
            request_id=current_activity().idempotency_key, **self._run(workflow_id, run_id).named()
        )
        await self._client.call(methods.CANCEL, request)

    @probe
    async def things(self, workflow_id: str) -> list[str]:
        return await self._box(workflow_id).query(Box.things)

    @probe
    async def add(self, workflow_id: str, thing: str) -> int | None:
        """None if it is rejected."""
        add = Box.add.options(id=current_activity().idempotency_key)
        try:
            return await self._box(workflow_id).update(add, thing)
        except UpdateError as error:
            expect("The update's rejection", error.rejected, True)
            return None

    @probe
    async def begun(self, workflow_id: str) -> str:
        """Its run id, once it has been given a decision."""

        async def look() -> str:
            found = await self._box(workflow_id).describe()
            return found.run_id if found.history_length > 1 else ""

        return await self._until(f"the beginning of {workflow_id}", look)

    @probe
    async def place(self, workflow_id: str) -> int | None:
        async def placed() -> list[int | None]:
            found = await self._box(workflow_id).describe()
            return [found.place] if found.place or found.history_length > 1 else []

        return (await self._until("a place in the lane", placed))[0]

    @probe
    async def reset(self, workflow_id: str) -> str:
        """To its second decision, after a signal that the new run has to get again."""
        run = self._run(workflow_id)

        async def second_decision() -> int:
            field = "decision_task_completed_event_attributes"
            ids = [event.event_id async for event in run.events() if event.HasField(field)]
            return ids[1] if len(ids) > 1 else 0

        point = await self._until("its second decision", second_decision)
        await self.signal(workflow_id, "", "before")
        return await self._box(workflow_id).reset(point, "The canary's test")

    async def _started_at(self) -> int:
        me = current_activity()
        found = await self._run(me.workflow_id, me.run_id).describe()
        return instant(found.workflow_execution_info.start_time)

    @probe
    async def listed(self) -> str:
        """The run that a list of open ones gives for the caller, whose history is also read."""
        me, at = current_activity(), await self._started_at()
        method = methods.cadence(
            pb.ListOpenWorkflowExecutionsRequest, pb.ListOpenWorkflowExecutionsResponse
        )
        request = pb.ListOpenWorkflowExecutionsRequest(
            domain=self._client.domain,
            execution_filter=pb.WorkflowExecutionFilter(workflow_id=me.workflow_id),
            start_time_filter={"earliest_time": timestamp(at), "latest_time": timestamp(at + 1)},
        )

        async def look() -> Any:
            return (await self._client.call(method, request)).executions

        found, *_ = await self._until("its listing", look)
        run = self._run(me.workflow_id, found.workflow_execution.run_id)
        return (await run.started()).original_execution_run_id

    @probe
    async def searched(self, condition: str) -> str:
        me, at = current_activity(), 1000 * await self._started_at()
        query = f"RunID = '{me.run_id}' and {condition} and StartTime between {at} and {at + 1000}"

        async def look() -> list[str]:
            return [run.workflow_id async for run in self._client.list(query)]

        try:
            return (await self._until("a match of the search", look))[0]
        except BadRequest as error:
            raise Unserved(str(error)) if "needs a search index" in str(error) else error from None

    @probe
    async def references(self) -> int:
        """How many of the caller's events refer to a blob."""
        run = self._run(current_activity().workflow_id, current_activity().run_id)
        return sum([references.BLOB in event.SerializeToString() async for event in run.events()])

    @probe
    async def terminate_all(self, parents: list[str], children: list[str]) -> int:
        """By a batch job. Gives how many of them all are still open."""
        ids = " OR ".join(f"WorkflowID = '{each}'" for each in parents)
        query = f"({ids}) AND CloseTime = missing"

        async def are_listed() -> bool:
            return await self._client.count(query) == len(parents)

        for child in children:
            await self.begun(child)
        await self._until("the listing of the runs", are_listed)
        params = {"DomainName": self._client.domain, "Query": query, "Reason": "The canary's test"}
        done = await self._in(BATCHER).execute(_JOB, params | {"BatchType": "terminate"})
        expect("The job's count of successes", done.success_count, len(parents))
        return sum([not (await self._box(id).describe()).closed_at for id in parents + children])

    async def _archived_runs(self, count: int) -> list[RemoteRun]:
        request = pb.RegisterDomainRequest(
            name=ARCHIVAL_DOMAIN,
            workflow_execution_retention_period=duration(0),
            history_archival_status=pb.ARCHIVAL_STATUS_ENABLED,
            visibility_archival_status=pb.ARCHIVAL_STATUS_ENABLED,
        )
        try:
            await self._client.call(methods.REGISTER_DOMAIN, request)
        except DomainExists:
            pass
        except BadRequest as error:
            raise Unserved(str(error)) from None
        client, runs = self._in(ARCHIVAL_DOMAIN), []
        for _ in range(count):
            box = await client.start(_BOX)
            await box.terminate("To be archived")
            runs.append(self._run(box.id, box.run_id, ARCHIVAL_DOMAIN))
        return runs

    @probe
    async def archived_histories(self, count: int) -> list[str]:
        """Each run's reason for its termination, as the archive has it."""
        reasons = []
        for run in await self._archived_runs(count):
            request = pb.GetWorkflowExecutionHistoryRequest(**run.named())

            async def look(request: Any = request) -> Any:
                page = await self._client.call(methods.HISTORY, request)
                return page.archived and page.history.events

            events = await self._until("the archival of a history", look)
            reasons.append(events[-1].workflow_execution_terminated_event_attributes.reason)
        return reasons

    @probe
    async def archived_listings(self) -> int:
        since = 1000 * (await self._started_at() - MINUTE)
        (run,) = await self._archived_runs(1)
        request = pb.ListArchivedWorkflowExecutionsRequest(
            domain=ARCHIVAL_DOMAIN,
            query=f"WorkflowType = '{_BOX.name}' AND WorkflowID = '{run.workflow_id}' AND "
            f"CloseTime >= {since}",
        )

        async def look() -> int:
            pages = remote.pages(self._client.call, methods.LIST_ARCHIVED, copy.copy(request))
            return sum([len(page.executions) async for page in pages])

        return await self._until("the archival of a listing", look)

    async def _decide(self, domain: str, task_list: str, **decision: Any) -> None:
        poll = pb.PollForDecisionTaskRequest(domain=domain, task_list={"name": task_list})

        async def look() -> bytes:
            return (await self._client.call(_POLL_DECISION, poll)).task_token

        token = await self._until("a decision task", look)
        decisions = [decision] if decision else []
        await self._client.call(
            _DECIDE, pb.RespondDecisionTaskCompletedRequest(task_token=token, decisions=decisions)
        )

    @probe
    async def foreign_child(self) -> str:
        """The SDK has no such child, so this decides for it and its parent by Cadence's calls."""
        here, name = self._client.domain, self._client.env.new_id()
        there, result = other_domain(here), pb.Payload(data=b"done")
        await self._client.start(_BOX.options(id=name, task_list=name))
        child = {"domain": there, "workflow_id": name, "workflow_type": {"name": _BOX.name}}
        await self._decide(here, name, start_child_workflow_execution_decision_attributes=child)
        await self._decide(there, name, continue_as_new_workflow_execution_decision_attributes={})
        await self._decide(
            there, name, complete_workflow_execution_decision_attributes={"result": result}
        )

        async def heard() -> list[bytes]:
            events = self._run(name).events()
            found = [e.child_workflow_execution_completed_event_attributes async for e in events]
            return [each.result.data for each in found if each.initiated_event_id]

        (data,) = await self._until("the report to the parent", heard)
        await self._decide(here, name, complete_workflow_execution_decision_attributes={})
        return data.decode()
