"""Answers decision tasks, from a cache of runs that stay in memory between them.

A local activity starts only when every earlier outcome is durable. Its own outcome goes out as a
checkpoint, or else with the commands that follow from it, and then the reply brings the next
decision: one round trip a step.
"""

import asyncio
import contextlib
import logging
import sys
from collections import OrderedDict
from typing import TYPE_CHECKING, Any, Final

from tenuto.blobs import BlobError
from tenuto.env import MILLISECOND, SECOND, resolve
from tenuto.sdk import answers, failures, histories, payloads
from tenuto.sdk.checkpoints import Checkpoints
from tenuto.sdk.client import Client
from tenuto.sdk.commands import Close, Local
from tenuto.sdk.execution import Execution, Rules
from tenuto.sdk.local import Known, LocalActivities
from tenuto.sdk.registry import Registry
from tenuto.sdk.replay import Replay
from tenuto.sdk.run_cache import RunCache
from tenuto.wire import limits, methods, pb, reserved
from tenuto.wire.errors import ApiError, CloseRefused, DecisionRejected, NotFound, TooLarge
from tenuto.wire.messages import DecisionTask, Question
from tenuto.wire.values import duration

if TYPE_CHECKING:
    from tenuto.sdk.metrics import Meter, Result

log = logging.getLogger(__name__)

_STICKY_TIMEOUT = 5 * SECOND
_QUICK = 20 * MILLISECOND  # Until then, neither the server's news nor the time are worth a call.
_ANSWER_BYTES = 4 * limits.MIB
_DECISION_BYTES = 8 * limits.MIB  # Beyond this, the largest payloads are offloaded.
_HELD_BYTES = 2 * limits.MIB
_UNRECORDED_RUNS = 1000
_CONTINUE: Final = "continue_as_new_workflow_execution_decision_attributes"

# When a run is told to continue as new: while a replay is still quick, far below the limits.
_LONG_EVENTS, _LONG_BYTES, _LONG_SIGNALS = 10_000, 10 * limits.MIB, 2000


class Decider:
    def __init__(
        self,
        client: Client,
        registry: Registry,
        rules: Rules,
        sticky_list: str,
        cached: int,
        at_once: int,
        meter: Meter | None,
    ) -> None:
        self.stopping = False
        self._client = client
        self._leases = client.leases
        self._held = client.leases.held
        self._registry = registry
        self._rules = rules
        self._codec = client.codec
        self._at_once = at_once
        self._threads = asyncio.Semaphore(at_once)
        self._cache = RunCache(cached)
        self.cached_runs = self._cache.runs
        self._meter = meter
        self._unrecorded: OrderedDict[str, Known] = OrderedDict()
        self._staying = pb.RespondDecisionTaskCompletedRequest(
            identity=client.identity,
            return_new_decision_task=True,
            sticky_attributes=pb.StickyExecutionAttributes(
                worker_task_list=pb.TaskList(name=sticky_list),
                schedule_to_start_timeout=duration(_STICKY_TIMEOUT),
            ),
        ).SerializeToString()

    def close(self) -> None:
        self._cache.close()

    async def work(self, first: DecisionTask, unfinished: list[bytes]) -> None:
        """Answer a task and those that its answers bring. If cancelled, note the one in hand."""
        if first.query is not None:
            await self._answer(first, first.query)
            return
        run_id, task = first.run_id, first
        known = self._unrecorded.pop(run_id, {})
        local = LocalActivities(
            self._client.env, self._registry, self._threads, self._at_once, known
        )
        replay, began = None, 0
        try:
            while True:
                began = self._client.env.clock.now()
                replay = self._usable(replay or self._cache.take(run_id), task, local)
                execution = replay.execution
                await self._read(replay, task)
                execution.is_long = (
                    task.started_id >= _LONG_EVENTS
                    or task.history_size >= _LONG_BYTES
                    or replay.signal_count >= _LONG_SIGNALS
                )
                replay.decide()
                saved = Checkpoints(self._client, task, began)
                await self._run_local(execution, local, task, saved)

                request = await self._completion(execution, local, task)
                decided = replay
                decided.sent, decided.is_in_doubt = len(execution.commands), saved.may_exist
                afterwards, execution.afterwards = execution.afterwards, []
                if execution.closed:
                    self._client.observer.closing(task, execution.kind, self._rules)
                if not (request.force_create_new_decision_task or execution.closed or task.attempt):
                    # Now, since the next task may overtake the reply.
                    self._cache.keep(run_id, replay, task.history_size + replay.fetched)
                    replay = None
                try:
                    following = await self._complete(request, saved)
                except CloseRefused:
                    execution.defer_last_outcome()
                    local.record(execution)
                    request = await self._completion(execution, local, task)
                    following = await self._complete(request, saved)
                decided.is_in_doubt = False
                del self._held[task.token]
                if following is None or following.previous_started_id == task.started_id:
                    local.checkpointed()
                    for tell in () if execution.spoiled else afterwards:
                        tell()
                self._count(task, "completed", began)
                if following is None:
                    return
                if self._leases.may_have_lapsed() and not await self._leases.still_held(
                    [following]
                ):
                    return
                task = following
                self._held[task.token] = None
        except asyncio.CancelledError:
            unfinished.append(task.token)
            raise
        except DecisionRejected as error:
            self._count(task, "blocked", began)
            self._report_blocked(task, error)
        except ApiError as error:
            self._count(task, "lost", began)
            if not isinstance(error, NotFound):  # That one is routine: the task had timed out.
                log.warning("Cannot answer a decision of %r: %s", task.workflow_id, error)
        except Exception as error:
            self._count(task, "blocked", began)
            self._remember(run_id, local)  # Before the task is offered again.
            await self._block(task, error)
        finally:
            self._held.pop(task.token, None)
            self._remember(run_id, local)
            if replay is not None:
                replay.execution.close()

    async def _answer(self, task: DecisionTask, question: Question) -> None:
        """From the cached run if it has seen and committed all there is, or else from history."""
        del self._held[task.token]
        replay = None
        try:
            question = Question(question.name, await self._codec.decode(question.arguments or b""))
            cached = self._cache.peek(task.run_id)
            is_sticky = not task.history
            if is_sticky and cached is not None and cached.has_decided(task):
                result = answers.answer(cached.execution, question)
            else:
                replay = self._new_replay(task)
                await self._read(replay, task)
                replay.finish()
                result = answers.answer(replay.execution, question)
            await self._codec.seal(result)
        except Exception as error:
            result = answers.failed(f"The run cannot answer: {type(error).__name__}: {error}")
        finally:
            if replay is not None:
                replay.execution.close()
        request = pb.RespondQueryTaskCompletedRequest(task_token=task.token, result=result)
        with contextlib.suppress(ApiError):
            await self._client.call(methods.ANSWER_QUERY, request, patience=0)

    def _count(self, task: DecisionTask, result: Result, began: int) -> None:
        if self._meter:
            self._meter.decided(task.workflow_type, result, began)

    def _remember(self, run_id: str, local: LocalActivities) -> None:
        local.stop()
        if local.known:
            self._unrecorded[run_id], local.known = local.known, {}
            if len(self._unrecorded) > _UNRECORDED_RUNS:
                self._unrecorded.popitem(last=False)

    def _usable(self, replay: Replay | None, task: DecisionTask, local: LocalActivities) -> Replay:
        """The run in memory, if the server accepted its last decision; otherwise a new one."""
        if replay is not None:
            if replay.precedes(task) and not replay.execution.spoiled:
                return replay
            local.stop()
            replay.execution.close()
        return self._new_replay(task)

    def _new_replay(self, task: DecisionTask) -> Replay:
        kind = self._registry.workflows.get(task.workflow_type)
        if kind is None:
            raise LookupError(
                f"This worker has no workflow {task.workflow_type!r}. "
                f"It has: {', '.join(self._registry.workflows)}."
            )
        if self._meter and task.previous_started_id:
            self._meter.replayed()
        return Replay(Execution(kind, task.workflow_id, self._rules))

    async def _read(self, replay: Replay, task: DecisionTask) -> None:
        """Replay up to the task's started event, or for a query to the end."""
        events, codec = pb.History.FromString(task.history).events, self._codec
        last_id, token = task.started_id or sys.maxsize, task.next_page
        if not events or events[0].event_id > replay.event_id + 1:
            token = b""  # A sticky task, for a run that is not in memory.
        elif codec.may_be_sealed(task.history):
            await histories.feed(replay, codec, events, last_id)
        else:
            replay.feed(events, last_id)
        if replay.event_id < last_id and (token or not replay.event_id or task.started_id):
            pages = histories.pages(
                self._client, task.workflow_id, task.run_id, token, is_strong=task.query is None
            )
            async with contextlib.aclosing(pages):
                async for page in pages:
                    histories.check_branch(task, page)
                    if codec.may_be_sealed(page.SerializeToString()):
                        await histories.feed(replay, codec, page.events, last_id)
                    else:
                        replay.feed(page.events, last_id)
                    if replay.event_id >= last_id:
                        break
        if replay.event_id < task.started_id:
            raise NotFound("The history ends before the decision task does.")

    async def _run_local(
        self, execution: Execution, local: LocalActivities, task: DecisionTask, saved: Checkpoints
    ) -> None:
        """Return when there is something for history, or news that the workflow should hear."""
        commands = execution.commands
        local.record(execution)
        while execution.local_calls:
            if len(commands) > saved.count:
                if self.stopping or not await saved.save(execution):
                    return
                local.checkpointed()
                afterwards, execution.afterwards = execution.afterwards, []
                for tell in afterwards:
                    tell()
            if not self.stopping:
                local.start(execution)
            if not local.busy:
                return
            was_quick = local.has_finished or (
                not task.queries and await self._await_progress(local, task, bool(commands))
            )
            if not local.has_finished:
                # Without a marker this would be a heartbeat, and those may not go on for ever.
                if not commands:
                    commands.append(Local(Local.WAITING))
                local.record(execution)
                return
            if commands and local.has_failed:
                return  # So that a reset can go back to just before it.
            if not was_quick:
                execution.defer_outcomes()  # The next decision brings the workflow's clock up.
            local.record(execution)

    async def _await_progress(
        self, local: LocalActivities, task: DecisionTask, is_brief: bool
    ) -> bool:
        """Wait for a local activity to finish or the server to have news. Was that quick?

        It `is_brief` if there are checkpoints, which history should show before a long wait.
        """
        progress = local.progress = asyncio.get_running_loop().create_future()
        listening: list[asyncio.Task[None]] = []

        async def listen() -> None:
            with contextlib.suppress(ApiError):
                while not (
                    is_brief or await self._client.call(methods.HOLD_DECISION, task.token, None)
                ):
                    pass
            resolve(progress, None)

        alarm = self._client.env.clock.call_later(
            _QUICK, lambda: listening.append(asyncio.create_task(listen()))
        )
        try:
            await progress
        except asyncio.CancelledError:
            if not local.stop_all_but_threads():
                raise
            current: Any = asyncio.current_task()
            current.uncancel()
            await self._await_progress(local, task, is_brief)
            return False
        finally:
            alarm.cancel()
            for listener in listening:
                listener.cancel()
        return not listening

    async def _completion(
        self, execution: Execution, local: LocalActivities, task: DecisionTask
    ) -> pb.RespondDecisionTaskCompletedRequest:
        request = pb.RespondDecisionTaskCompletedRequest.FromString(self._staying)
        if self.stopping:
            request.ClearField("sticky_attributes")
            request.return_new_decision_task = local.busy
        request.task_token = task.token
        goes_on = execution.spoiled or (bool(execution.local_calls) and not execution.closed)
        request.force_create_new_decision_task = goes_on
        add, size = request.decisions.add, 0
        for command in execution.commands:
            command.write(add())
            size += len(command.data)
        if task.queries and not execution.spoiled:
            size += await self._add_answers(request, execution, task)
        if not self._codec.passes(size):
            await self._codec.seal(request, _DECISION_BYTES)
        if execution.closed and request.decisions[-1].HasField(_CONTINUE):
            held = pb.History()
            for signal in execution.handling.held:
                held.events.add().workflow_execution_signaled_event_attributes.CopyFrom(signal)
            await self._codec.seal(held, _HELD_BYTES)
            header = getattr(request.decisions[-1], _CONTINUE).header
            header.fields[reserved.CARRIED_SIGNALS].data = held.SerializeToString()
        elif execution.closed and (dropped := len(execution.handling.held)):
            log.warning(
                "Workflow %r ended with %d signals that came after its drain.",
                task.workflow_id,
                dropped,
            )
        return request

    async def _add_answers(
        self,
        request: pb.RespondDecisionTaskCompletedRequest,
        execution: Execution,
        task: DecisionTask,
    ) -> int:
        size = 0
        for key, question in task.queries.items():
            try:
                arguments = await self._codec.decode(question.arguments or b"")
                result = answers.answer(execution, Question(question.name, arguments))
            except (BlobError, payloads.PayloadError) as error:
                result = answers.failed(str(error))
            if len(result.answer.data) > limits.PAYLOAD_BYTES:
                continue  # It comes again as a task of its own, where its upload holds up no run.
            request.query_results[key].CopyFrom(result)
            if (size := size + result.ByteSize()) >= _ANSWER_BYTES:
                break  # So do the others.
        return size

    async def _complete(
        self, request: pb.RespondDecisionTaskCompletedRequest, saved: Checkpoints
    ) -> DecisionTask | None:
        try:
            return await self._client.call(methods.DECIDE, request, patience=None)
        except TooLarge as error:  # It would be just as large on every further attempt.
            del request.decisions[saved.count :]
            Close(failure=failures.to_wire(error, final=True)).write(request.decisions.add())
            await self._client.call(methods.DECIDE, request, patience=None)
            raise

    def _report_blocked(self, task: DecisionTask, error: BaseException) -> None:
        self._client.observer.blocked(task.workflow_id, task.attempt, error)
        log.error(
            "Workflow %r is blocked until its code is fixed: %s",
            task.workflow_id,
            error,
            exc_info=error,
        )

    async def _block(self, task: DecisionTask, error: BaseException) -> None:
        self._report_blocked(task, error)
        request = pb.RespondDecisionTaskFailedRequest(
            task_token=task.token,
            cause=pb.DECISION_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
            identity=self._client.identity,
        )
        with contextlib.suppress(BlobError):  # That may be why the run is blocked.
            request.details.data = await self._codec.encode(
                payloads.encode(failures.Report.of(error))
            )
        with contextlib.suppress(ApiError):
            await self._client.call(methods.FAIL_DECISION, request)
