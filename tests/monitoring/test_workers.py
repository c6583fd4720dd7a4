"""`tenuto worker`, watched from outside."""

import asyncio
import http.server
import signal
import socket
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import tenuto
from support.metrics import Scraped, get
from support.processes import free_port
from support.watched import order


@pytest.fixture
def collector():
    """An OTLP receiver, and the spans that it has had with the names of their services."""
    spans = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                about = {a.key: a.value.string_value for a in each.resource.attributes}
                spans.extend((about["service.name"], s) for s in each.scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.mark.parametrize("count", [1, 2])
async def test_one_port_has_the_metrics_of_all_processes_and_each_exports_its_spans(
    processes, collector, count
):
    port, (endpoint, spans) = free_port(), collector
    processes.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}
    async with tenuto.connect("sqlite:///:memory:", listen=processes.address) as client:
        flags = f"--processes {count} --metrics-port {port} --trace".split()
        worker = await processes.worker("support.watched", *flags)
        while worker.log.read_text().count("Working") < count:
            await asyncio.sleep(0.02)
        await asyncio.gather(*(client.execute(order) for _ in range(5)))
        found = Scraped((await get(f"http://127.0.0.1:{port}/metrics"))[1])
        assert await processes.end(worker, signal.SIGTERM) == 0
    assert found("tenuto_worker_activities_total", result="completed") == 10
    assert found("shop_packed_total") == 10
    assert found("tenuto_worker_slots", tasklistType="activity") == 256 * count
    assert bool(found("process_cpu_seconds_total", process="1")) == (count == 2)
    runs = [span.span_id for _, span in spans if span.name == "run_workflow order"]
    parents = [span.parent_span_id for _, span in spans if span.name == "run_activity pack"]
    assert len(runs) == 5 and sorted(parents) == sorted(runs * 2)
    assert {service for service, _ in spans} == {"tenuto-worker"}


def test_a_port_that_is_taken_is_named(processes):
    with socket.create_server(("127.0.0.1", port := free_port())):
        done = processes.run("worker", "support.watched", "--metrics-port", str(port))
    assert done.stderr.startswith(f"Error: Cannot serve metrics on 127.0.0.1:{port}: Address")
