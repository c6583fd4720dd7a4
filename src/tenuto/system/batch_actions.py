"""What a batch job does to one run. Doing it again has no further effect."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable
from typing import Any, NamedTuple

from tenuto.sdk import reset_points
from tenuto.sdk.remote import Call, RemoteRun
from tenuto.wire import attention, methods, pb
from tenuto.wire.batches import Params
from tenuto.wire.errors import CancelAlreadyRequested, NotFound
from tenuto.wire.values import attributes


class Chosen(NamedTuple):
    workflow_id: str
    run_id: str
    is_open: bool


class Action:
    def __init__(self, call: Call, params: Params, job_id: str, first_run_id: str) -> None:
        """The job's first run id stays the same if the job is itself retried or reset."""
        self._send = call
        self._params = params
        self._identity = f"batch job {job_id}"[:200]
        self._requests = uuid.uuid5(uuid.NAMESPACE_URL, first_run_id)

    def _call(self, method: methods.Method[Any, Any], request: Any) -> Awaitable[Any]:
        """It reads where it acts, since a replica may be behind."""
        if hasattr(request, "query_consistency_level"):
            request.query_consistency_level = pb.QUERY_CONSISTENCY_LEVEL_STRONG
        return self._send(method, request)

    async def apply(self, chosen: Chosen) -> None:
        """A run that has closed or gone meanwhile needs nothing, which counts as a success."""
        run = RemoteRun(self._call, self._params.domain_name, chosen.workflow_id, chosen.run_id)
        if asked := self._params.batch_type == "reset" and self._params.reset_params:
            base_id, event_id = await reset_points.find(run, asked)
            request = pb.ResetWorkflowExecutionRequest(
                decision_finish_event_id=event_id,
                reason=self._params.reason,
                skip_signal_reapply=asked.skip_signal_reapply,
                request_id=self._request_id(run),
                **run._replace(run_id=base_id).named(),
            )
            await self._call(methods.RESET, request)
        elif chosen.is_open or self._params.batch_type == "refresh":
            waiting = [run]
            while waiting:
                with contextlib.suppress(NotFound):
                    last, is_reached = await self._on_chain(first := waiting.pop())
                    children = self._children(last, is_reached or first is not run)
                    waiting += [child async for child in children]

    def _request_id(self, run: RemoteRun) -> str:
        """One for a workflow id, since a job may come upon more than one run of a chain."""
        return str(uuid.uuid5(self._requests, run.workflow_id))

    async def _on_chain(self, run: RemoteRun) -> tuple[RemoteRun, bool]:
        """Follow a run that has continued since it was chosen. Says if the last was still open."""
        request_id = self._request_id(run)
        while True:
            try:
                with contextlib.suppress(CancelAlreadyRequested):
                    await self._act(run, request_id)
                return run, True
            except NotFound:  # It has closed, and may be in the archive by now.
                if (later := await self._successor(run)) is None:
                    return run, False
                run = later

    async def _successor(self, run: RemoteRun) -> RemoteRun | None:
        info = (await run._replace(run_id="").describe()).workflow_execution_info
        current = run._replace(run_id=info.workflow_execution.run_id)
        if current.run_id == run.run_id:
            return None
        chains = {(await each.started()).first_execution_run_id for each in (run, current)}
        return current if len(chains) == 1 else None

    async def _act(self, run: RemoteRun, request_id: str) -> None:
        params, identity = self._params, self._identity
        signed: dict[str, Any] = {"identity": identity, **run.named()}
        match params.batch_type:
            case "terminate":
                terminate = pb.TerminateWorkflowExecutionRequest(reason=params.reason, **signed)
                await self._call(methods.TERMINATE, terminate)
            case "cancel":
                cancel = pb.RequestCancelWorkflowExecutionRequest(
                    cause=params.reason, request_id=request_id, **signed
                )
                await self._call(methods.CANCEL, cancel)
            case "signal":
                given = params.signal_params
                signal = pb.SignalWorkflowExecutionRequest(
                    signal_name=given.signal_name,
                    signal_input=pb.Payload(data=given.sealed_input or given.input.encode()),
                    request_id=request_id,
                    **signed,
                )
                await self._call(methods.SIGNAL, signal)
            case "pause" | "resume":
                is_pause = params.batch_type == "pause"
                pause = attention.Pause(*run[1:], is_pause, params.reason, identity, request_id)
                await self._call(methods.PAUSE, pause)
            case "refresh":
                refresh = pb.RefreshWorkflowTasksRequest(**run.named())
                await self._call(methods.REFRESH_TASKS, refresh)

    async def _children(self, run: RemoteRun, is_reached: bool) -> AsyncIterator[RemoteRun]:
        """Those that were open when this job reached it. History still knows them after a crash."""
        params = self._params
        takes_children = {
            "terminate": params.terminate_params.terminate_children is not False,
            "cancel": params.cancel_params.cancel_children,
        }
        if not takes_children.get(params.batch_type):
            return
        children: dict[int, Any] = {}
        async for event in run.events():
            what = attributes(event)
            is_reached = is_reached or getattr(what, "identity", "") == self._identity
            if isinstance(what, pb.ChildWorkflowExecutionStartedEventAttributes):
                children[what.initiated_event_id] = what
            else:
                children.pop(getattr(what, "initiated_event_id", 0), None)
        for child in children.values() if is_reached else ():
            if child.domain in ("", run.domain):
                execution = child.workflow_execution
                yield run._replace(workflow_id=execution.workflow_id, run_id=execution.run_id)
