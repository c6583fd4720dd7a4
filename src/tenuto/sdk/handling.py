"""Runs the handlers of a workflow's signals and updates, in the order that they came."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenuto.sdk import failures, interceptors, payloads
from tenuto.sdk.commands import Answer, Marker
from tenuto.sdk.definition import Definition
from tenuto.sdk.failures import Report
from tenuto.wire import pb, reserved

if TYPE_CHECKING:
    from tenuto.sdk.execution import Execution

log = logging.getLogger(__name__)

SESSION_SIGNAL = "tenuto-session-"

_Signaled = pb.WorkflowExecutionSignaledEventAttributes
_WITHIN: contextvars.ContextVar[object] = contextvars.ContextVar("handler", default=None)


class Handling:
    __slots__ = ("_execution", "draining", "expected", "held", "running")

    def __init__(self, execution: Execution) -> None:
        self.draining = False
        self.held: list[_Signaled] = []  # What came once it was draining.
        self.expected: dict[str, Callable[[bytes], None]] = {}  # Signals for the SDK itself.
        self._execution = execution
        self.running: dict[object, str] = {}

    def drain(self) -> None:
        """Start no more handlers. One that asks for this no longer counts as running."""
        self.draining = True
        self.running.pop(_WITHIN.get(), None)

    def deliver(self, event: _Signaled) -> None:
        self._execution.loop.start(self._handle(event))

    def objection(self, name: str, data: bytes) -> Report | None:
        """Why an update is rejected, if it is."""
        execution = self._execution
        try:
            handler = _find(execution.kind.updates, name, "update", execution)
            args, kwargs = handler.shape.decode_arguments(data)
            if validate := handler.validate:
                execution.loop.observe(lambda: validate(execution.instance, *args, **kwargs))
        except Exception as error:
            return Report.of(error)
        return None

    async def _handle(self, event: _Signaled) -> None:
        name = event.signal_name
        if receive := self.expected.get(name):
            receive(event.input.data)
        elif self.draining:
            self.held.append(event)
        else:
            _WITHIN.set(key := object())
            is_update = name.startswith(reserved.UPDATE)
            self.running[key] = reserved.parse_update(name)[1] if is_update else name
            try:
                await (self._update if is_update else self._signal)(name, event.input.data)
            except KeyboardInterrupt, GeneratorExit, asyncio.CancelledError:
                raise
            except BaseException as error:
                self._execution.crash(error)
            finally:
                self.running.pop(key, None)

    async def _signal(self, name: str, data: bytes) -> None:
        execution = self._execution
        try:
            handler = _find(execution.kind.signals, name, "signal", execution)
            args, kwargs = handler.shape.decode_arguments(data)
        except payloads.PayloadError as error:
            if name.startswith(SESSION_SIGNAL):  # For a session that is over.
                return
            # Blocking the run would let one mistyped signal stop it for good.
            log.warning("Skipped signal %r to workflow %r: %s", name, execution.workflow_id, error)
        else:
            await self._call("handle_signal", handler, args, kwargs)

    async def _update(self, signal: str, data: bytes) -> None:
        execution, (update_id, name) = self._execution, reserved.parse_update(signal)
        rejected = reserved.UPDATE_REJECTED + update_id
        # It was validated before it entered history, but others may have overtaken it since.
        if execution.recorded is not None:
            if rejected in execution.recorded:
                return execution.ask(Marker(rejected))
        elif objection := self.objection(name, data):
            return execution.ask(Marker(rejected, payloads.encode(objection)))
        handler = _find(execution.kind.updates, name, "update", execution)
        try:
            result = await self._call(
                "handle_update", handler, *handler.shape.decode_arguments(data)
            )
        except (Exception, asyncio.CancelledError) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError)
            if not (failure := error if is_cancelled else failures.deliberate(error)):
                raise
            report = payloads.encode(Report.of(failure))
            return execution.ask(Marker(reserved.UPDATE_FAILED + update_id, report))
        return execution.ask(Answer(reserved.UPDATE_DONE + update_id, payloads.encode(result)))

    async def _call(
        self, kind: interceptors.Kind, handler: Definition, args: Any, kwargs: Any
    ) -> Any:
        execution = self._execution

        async def call(_: object = None) -> Any:
            result = handler.function(execution.instance, *args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        if not execution.rules.interceptors:
            return await call()
        return await execution.intercept(
            kind, handler.name, interceptors.arguments(args, kwargs), call
        )


def _find(handlers: dict[str, Any], name: str, kind: str, execution: Execution) -> Any:
    if name not in handlers:
        raise payloads.PayloadError(f"{execution.kind.workflow.name} has no {kind} {name!r}.")
    return handlers[name]
