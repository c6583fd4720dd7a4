"""Traces, through the real SDK of OpenTelemetry. The starved worker replays at every decision."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tenuto
from support.clock import settle
from tenuto.tracing import Tracing


class Spans:
    def __init__(self, world, sampler=None):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider(sampler)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("test")
        self.tracing = Tracing(provider)
        self.all = self._exporter.get_finished_spans
        world.client.interceptors = (self.tracing,)

    def paths(self):
        """Each span's name after those of its ancestors. A missing parent is an error."""
        by_id = {span.context.span_id: span for span in self.all()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.all()))

    def failed(self):
        return [s.name for s in self.all() if s.status.status_code is trace.StatusCode.ERROR]


@tenuto.activity
async def pack() -> None:
    pass


@tenuto.workflow
async def ship() -> None:
    await pack()


async def test_one_trace_leads_from_the_client_to_activities_and_children(world, local):
    spans = Spans(world)

    @tenuto.activity(local=local)
    def charge() -> object:
        with spans.tracer.start_as_current_span("sql"):
            if tenuto.current_activity().attempt == 1:
                raise ConnectionError
        return baggage.get_baggage("tenant")

    @tenuto.workflow
    async def order() -> object:
        tenant = await charge()
        await asyncio.sleep(60)
        await ship()
        return tenant

    await world.serve(order, charge, ship, pack)
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with spans.tracer.start_as_current_span("request"):
        handle = await world.start(order)
    context.detach(token)
    assert await world.finish(handle.result()) == "acme"
    run = "request > start order > run_workflow order"
    assert spans.paths() == [
        *("request", "request > start order", run),
        *[f"{run} > run_activity charge"] * 2,
        *[f"{run} > run_activity charge > sql"] * 2,
        *(f"{run} > run_workflow ship", f"{run} > run_workflow ship > run_activity pack"),
    ]
    assert len({span.context.trace_id for span in spans.all()}) == 1
    assert spans.failed() == ["sql", "run_activity charge"]


class Cart:
    is_done = False

    @tenuto.workflow(name="cart")
    async def run(self, is_last: bool) -> None:
        await tenuto.wait_until(lambda: self.is_done)
        if not is_last:
            await tenuto.continue_as_new(Cart.run, True)
        raise tenuto.Failure("empty")

    @tenuto.signal
    def done(self) -> None:
        self.is_done = True

    @tenuto.update
    async def add(self) -> None:
        await pack()

    @tenuto.query
    def size(self) -> int:
        return 0


async def test_new_workers_queries_and_next_runs_repeat_no_span(world):
    spans, worker = Spans(world), await world.worker(Cart, pack).__aenter__()
    await world.start(Cart.run, False)
    handle = world.client.handle(Cart.run.options(id="w"))
    await world.finish(handle.update(Cart.add))
    await world.stop(worker)
    await world.serve(Cart, pack)
    for _ in range(2):
        await handle.signal(Cart.done)
        await settle()
    await world.finish(handle.query(Cart.size))
    run = "start cart > run_workflow cart"
    assert spans.paths() == [
        *("query size", "signal done", "signal done", "start cart", run, run),
        *[f"{run} > handle_signal done"] * 2,
        *(f"{run} > handle_update add", f"{run} > run_activity pack", "update add"),
    ]
    outcomes = [span.attributes.get("tenuto.outcome") for span in spans.all()]
    assert [*filter(None, outcomes)] == ["continued", "failed"]
    assert spans.failed() == ["run_workflow cart"]


async def test_a_close_that_the_server_refuses_makes_no_span(world, local):
    spans, signals = Spans(world), []

    @tenuto.activity(local=local)
    async def last() -> None:
        pass

    class Late:
        @tenuto.workflow(name="late")
        async def run(self) -> None:
            await last()

        @tenuto.signal
        def poke(self) -> None:
            pass

    call = world.client.call

    async def signal_before_the_close(method, request, *args, **kwargs):
        if "complete_workflow" in str(request) and not signals:
            signals.append(await world.server.signal(signal_name="poke"))
        return await call(method, request, *args, **kwargs)

    world.client.call = signal_before_the_close
    await world.serve(Late, last)
    await world.run(Late.run)
    run = "start late > run_workflow late"
    below = [f"{run} > handle_signal poke", f"{run} > run_activity last"]
    assert spans.paths() == ["start late", run, *below]


@pytest.mark.parametrize("header", [None, b"\xff not a traceparent"])
async def test_a_run_without_a_trace_begins_one(world, header):
    spans = Spans(world)
    await world.serve(ship, pack)
    fields = {"traceparent": {"data": header}} if header else {}
    await world.server.start(
        tasks="default", workflow_type={"name": "ship"}, header={"fields": fields}
    )
    await settle()
    assert spans.paths() == ["run_workflow ship", "run_workflow ship > run_activity pack"]


@pytest.mark.parametrize("is_traced", [True, False])
async def test_a_trace_is_sampled_whole(world, is_traced):
    spans = Spans(world, sampling.ParentBasedTraceIdRatio(0.5))
    await world.serve(ship, pack)
    world.client.interceptors = world.client.interceptors if is_traced else ()
    for _ in range(40):
        await world.finish(world.client.execute(ship))
    counts = {spans.paths().count(path) for path in spans.paths()}
    assert len(counts) == 1 and 0 < counts.pop() < 40


async def test_an_outcome_from_elsewhere_is_no_failure_but_a_timeout_is(world):
    spans = Spans(world)

    @tenuto.activity(timeout=timedelta(seconds=1), retry=tenuto.Retry(attempts=1))
    async def slow() -> None:
        await asyncio.Future()

    @tenuto.activity
    async def later() -> None:
        raise tenuto.CompleteLater

    @tenuto.workflow
    async def both() -> None:
        with contextlib.suppress(tenuto.ActivityError):
            await slow()
        await later()

    await world.serve(both, slow, later)
    await world.start(both)
    await world.advance(2)
    assert {"run_activity slow", "run_activity later"} <= {span.name for span in spans.all()}
    assert spans.failed() == ["run_activity slow"]


async def test_a_handler_has_its_span_though_a_later_close_is_refused(world):
    spans = Spans(world)

    @tenuto.activity(local=True)
    async def step(is_last: bool) -> None:
        if is_last:
            await world.client.handle(Flow.run.options(id="w")).signal(Flow.late)

    class Flow:
        is_done = False

        @tenuto.workflow
        async def run(self) -> None:
            await tenuto.wait_until(lambda: self.is_done)
            await step(True)

        @tenuto.signal
        async def go(self) -> None:
            await step(False)
            self.is_done = True

        @tenuto.signal
        def late(self) -> None:
            pass

    await world.serve(Flow)
    handle = await world.start(Flow.run)
    await handle.signal(Flow.go)
    await world.finish(handle.result())
    names = sorted(span.name for span in spans.all() if span.name.startswith(("handle", "run_w")))
    assert names == ["handle_signal go", "handle_signal late", "run_workflow Flow"]
