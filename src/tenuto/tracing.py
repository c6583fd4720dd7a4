"""OpenTelemetry traces, from a client through its workflow to activities and children.

A run passes through many workers and replays, so no process holds its span open. The span's id is
derived from the run's, which lets any worker name it as a parent. It is made, like a handler's, by
the worker whose decision ended it, once the server has taken that decision.
"""

import asyncio
import copy
import functools
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

try:
    from opentelemetry import context, trace
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.propagators.composite import CompositePropagator
    from opentelemetry.sdk.trace import Tracer
    from opentelemetry.sdk.trace.id_generator import IdGenerator
    from opentelemetry.sdk.trace.sampling import Decision
    from opentelemetry.trace import SpanKind, StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    raise ImportError("Tracing needs OpenTelemetry: pip install 'tenuto[tracing]'") from None

from tenuto.sdk import execution
from tenuto.sdk.context import CompleteLater, current_activity
from tenuto.sdk.execution import Execution
from tenuto.sdk.interceptors import Headers, Step

__all__ = ["Tracing"]

type _Proceed = Callable[[], Awaitable[Any]]

_W3C = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
_FIELDS = sorted(_W3C.fields)


def _extract(headers: Headers) -> context.Context:
    carrier = {key: headers[key].decode("latin-1") for key in _FIELDS if key in headers}
    return _W3C.extract(carrier, context.Context())


def _inject(headers: Headers, source: context.Context | None = None) -> None:
    _W3C.inject(carrier := dict[str, str](), source)
    headers.update((key, value.encode()) for key, value in carrier.items())


class _IdsOfRun(IdGenerator):
    def __init__(self, run_id: str) -> None:
        self._digest = hashlib.sha256(run_id.encode()).digest()

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[16:24])


def _attributes(workflow_id: str, run_id: str = "") -> dict[str, str | int]:
    return {"tenuto.workflow.id": workflow_id, **({"tenuto.run.id": run_id} if run_id else {})}


def _run_name(run: Execution) -> str:
    return f"run_workflow {run.kind.workflow.name}"


def _within(tracer: Tracer, run: Execution) -> context.Context:
    """That of the span which the run will get."""
    outer, ids = _extract(run.headers), _IdsOfRun(run.run_id)
    parent = trace.get_current_span(outer).get_span_context()
    trace_id = parent.trace_id if parent.is_valid else ids.generate_trace_id()
    attributes = _attributes(run.workflow_id, run.run_id)
    verdict = tracer.sampler.should_sample(
        outer, trace_id, _run_name(run), SpanKind.CONSUMER, attributes
    )
    flags = trace.TraceFlags(verdict.decision is Decision.RECORD_AND_SAMPLE)
    span = trace.SpanContext(trace_id, ids.generate_span_id(), True, flags, verdict.trace_state)
    return trace.set_span_in_context(trace.NonRecordingSpan(span), outer)


def _end_run(tracer: Tracer, run: Execution, began: int) -> None:
    tracer = copy.copy(tracer)
    tracer.id_generator = _IdsOfRun(run.run_id)
    attributes, ending = _attributes(run.workflow_id, run.run_id), run.ending
    assert ending is not None
    span = tracer.start_span(
        _run_name(run), _extract(run.headers), SpanKind.CONSUMER, attributes, start_time=began
    )
    if ending.failure is not None:
        outcome = "failed"
        span.set_status(StatusCode.ERROR)
    else:
        outcome = "continued" if ending.next_run else "completed" if ending.data else "cancelled"
    span.set_attribute("tenuto.outcome", outcome)
    span.end()


def _end_handler(tracer: Tracer, run: Execution, step: Step, began: int, error: str) -> None:
    attributes = _attributes(run.workflow_id, run.run_id)
    span = tracer.start_span(
        f"{step.kind} {step.name}", _within(tracer, run), attributes=attributes, start_time=began
    )
    if error:
        span.set_status(StatusCode.ERROR, error)
    span.end()


async def _handle(tracer: Tracer, run: Execution, step: Step, proceed: _Proceed) -> Any:
    began, error = run.now * 1000, ""
    try:
        return await proceed()
    except BaseException as raised:
        error = type(raised).__name__
        raise
    finally:
        if not run.replaying:
            run.afterwards.append(functools.partial(_end_handler, tracer, run, step, began, error))


async def _send(tracer: Tracer, step: Step, proceed: _Proceed) -> Any:
    kind = SpanKind.PRODUCER if step.kind in ("start", "signal") else SpanKind.CLIENT
    with tracer.start_as_current_span(
        f"{step.kind} {step.name}", kind=kind, attributes=_attributes(step.workflow_id)
    ):
        _inject(step.headers)
        return await proceed()


async def _attempt(tracer: Tracer, step: Step, proceed: _Proceed) -> Any:
    me, token = current_activity(), context.attach(_extract(step.headers))
    attributes = _attributes(me.workflow_id, me.run_id) | {"tenuto.attempt": me.attempt}
    try:
        with tracer.start_as_current_span(
            f"{step.kind} {step.name}", kind=SpanKind.CONSUMER, attributes=attributes
        ) as span:
            try:
                return await proceed()
            except CompleteLater as later:  # The span would take it for a failure.
                detached = later
            except asyncio.CancelledError:
                span.set_status(StatusCode.ERROR, "It timed out, or was cancelled.")
                raise
        raise detached
    finally:
        context.detach(token)


class Tracing:
    """An interceptor. It uses the global provider unless it is given one."""

    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self._provider = provider
        self._tracer: trace.Tracer | None = None

    def __call__(self, step: Step, proceed: _Proceed) -> Awaitable[Any]:
        if not isinstance(self._tracer, Tracer):  # The global provider may be set later.
            self._tracer = trace.get_tracer("tenuto", tracer_provider=self._provider)
        if not isinstance(tracer := self._tracer, Tracer):
            return proceed()
        match step.kind:
            case "start" | "signal" | "query" | "update":
                return _send(tracer, step, proceed)
            case "run_activity":
                return _attempt(tracer, step, proceed)
        run = execution.current("tracing", changes=False)
        match step.kind:
            case "handle_signal" | "handle_update":
                return _handle(tracer, run, step, proceed)
            case "run_workflow":  # Its headers stay, so that its next run is not its child.
                run.on_close.append(functools.partial(_end_run, tracer, run, run.now * 1000))
            case "call_activity" | "start_child":
                _inject(step.headers, _within(tracer, run))
        return proceed()
