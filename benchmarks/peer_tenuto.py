"""Tenuto on its default settings: a server, a worker and this client, each in its own process."""

import argparse
import contextlib
import sys
import time
from datetime import timedelta
from pathlib import Path

import load
import tenuto
import workloads

COMMAND = [sys.executable, "-m", "tenuto"]
QUIET = ["--log-level", "warning"]


@contextlib.asynccontextmanager
async def start(args, data_dir):
    store = args.store or f"sqlite:///{data_dir / 'tenuto.db'}"
    async with contextlib.AsyncExitStack() as stack:
        began, server_pid = time.monotonic(), None
        if args.embedded:
            client = await stack.enter_async_context(tenuto.connect(store))
            ready_s = time.monotonic() - began
            definitions = [workloads.chain, workloads.fanout, workloads.echo]
            await stack.enter_async_context(tenuto.Worker(client, "default", definitions))
        else:
            (port,) = load.free_ports(1)
            address = f"{load.HOST}:{port}"
            argv = [*COMMAND, "server", "--store", store, "--port", str(port), *QUIET]
            server_pid = stack.enter_context(load.child(argv)).pid
            client = await load.until_ready(
                lambda: stack.enter_async_context(tenuto.connect(address, wait=timedelta(0)))
            )
            ready_s = time.monotonic() - began
            argv = [*COMMAND, "--address", address, "worker", "workloads", *QUIET]
            stack.enter_context(load.child(argv, cwd=Path(__file__).parent))

        def run(shape, workflow_id, n):
            return client.execute(getattr(workloads, shape).options(id=workflow_id), n, args.local)

        yield load.Peer(run, ready_s, server_pid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", action="store_true", help="use local activities")
    parser.add_argument("--embedded", action="store_true", help="run all three in this process")
    parser.add_argument("--store", help="the URL of an empty store; by default a SQLite file")
    load.main("tenuto", start, parser)
