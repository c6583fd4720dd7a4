"""The metrics and traces of `tenuto worker`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from tenuto.sdk.interceptors import Interceptor


@contextlib.contextmanager
def metrics_on(host: str, port: int | None, children: Sequence[Connection] = ()) -> Iterator[None]:
    """Those of the children, if there are any, and else the default registry's."""
    if port is None:
        yield
        return
    from prometheus_client import REGISTRY, CollectorRegistry

    from tenuto.metrics import processes, prometheus
    from tenuto.wire.address import BadAddress

    registry = CollectorRegistry() if children else REGISTRY
    if children:
        registry.register(processes.Children(children))
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(prometheus.served(host, port, registry))
        except BadAddress as error:
            raise click.ClickException(str(error)) from None
        yield


def tracing() -> Interceptor:
    """With the provider that the worker's module has set, or else one that exports by OTLP."""
    try:
        from tenuto.tracing import Tracing
    except ImportError as error:
        raise click.ClickException(str(error)) from None
    from opentelemetry import trace

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = Resource.create({"service.name": "tenuto-worker"})
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    return Tracing()
