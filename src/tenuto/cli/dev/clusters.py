"""The processes of `tenuto dev`. One that ends stays down until it is asked for."""

import contextlib
import logging
import multiprocessing
import socket
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import click

from tenuto.cli import children, output, running, server
from tenuto.cli.dev.folder import TICK_SECONDS, Folder
from tenuto.cli.session import Session
from tenuto.env import SECOND, Env
from tenuto.node import clusters, logs
from tenuto.node.config import Config, Listening, Thrift, WebUi
from tenuto.node.node import Listen
from tenuto.store import siblings
from tenuto.store.urls import redact
from tenuto.wire import methods
from tenuto.wire.address import DEFAULT_HOST
from tenuto.wire.errors import ApiError
from tenuto.wire.messages import Empty

_MEETING_SECONDS = 15
_ROUTINE = ("tenuto.server", "tenuto.engine.steward", "tenuto.replication.catalog")


@dataclass
class Plan:
    name: str
    port: int
    web_port: int
    has_tchannel: bool
    folder: Folder
    log_level: str
    log_format: str | None
    store: str = ""

    @property
    def address(self) -> str:
        return f"{DEFAULT_HOST}:{self.port}"


def _serve(plan: Plan, parent: Connection) -> None:
    """Sends the parent its UI's address, or the error that kept it from starting."""

    def label(record: logging.LogRecord) -> bool:
        record.server = plan.name
        # While all start or stop, it is no news that they do, or that they miss each other.
        is_routine = record.name in _ROUTINE and record.levelno < logging.ERROR
        return not is_routine or plan.folder.ready.exists()

    children.follow_parent()
    logs.configure(plan.log_format, plan.log_level)
    logging.getLogger().handlers[0].addFilter(label)
    config = Config(
        store=plan.store,
        archive=(str(plan.folder.archive),),
        listen=Listening(port=plan.port),
        tchannel=Thrift(enabled=plan.has_tchannel),
        ui=WebUi(port=plan.web_port),
    )
    try:
        server.serve(
            config,
            clusters.read(plan.folder.group, plan.name, plan.folder.secret()),
            on_ready=lambda node: parent.send((node.ui_url, "")),
        )
    except click.ClickException as error:
        parent.send(("", error.message))
    except click.exceptions.Exit:
        pass  # It was stopped while it started.


async def _probe(host: str, port: int) -> int:
    socket.create_server((host, port)).close()
    return port


class Clusters:
    def __init__(self, plans: list[Plan], folder: Folder, data_flag: str) -> None:
        self._plans, self._folder, self._data_flag = plans, folder, data_flag
        self._running: dict[str, BaseProcess] = {}

    def run(self, store: str | None) -> None:
        running.run(self._prepare(store))
        try:
            self._introduce(self._start(self._plans))
            self._folder.ready.touch()
            while True:
                time.sleep(TICK_SECONDS)
                for plan in self._plans:
                    self._tend(plan)
        finally:
            self._folder.ready.unlink(missing_ok=True)
            children.stop(list(self._running.values()))

    async def _prepare(self, store: str | None) -> None:
        for plan in self._plans:
            await Listen(DEFAULT_HOST, plan.port).bind(_probe, f" for {plan.name} (--port)")
            what = f" for the web UI of {plan.name} (--web-port)"
            await Listen(DEFAULT_HOST, plan.web_port).bind(_probe, what)
        for plan in self._plans:
            file = f"sqlite:///{self._folder.file(plan.name, 'db')}"
            plan.store = await siblings.make(store, plan.name, Env()) if store else file
        self._folder.write_group({plan.name: plan.address for plan in self._plans})

    def _start(self, plans: list[Plan]) -> list[str]:
        """Gives the addresses of their UIs."""
        spawn, pipes, found = multiprocessing.get_context("spawn"), [], []
        for plan in plans:
            ours, theirs = spawn.Pipe(duplex=False)
            with theirs:
                (child := spawn.Process(target=_serve, args=(plan, theirs))).start()
                self._running[plan.name] = child
            pipes.append(ours)
        for plan, pipe in zip(plans, pipes, strict=True):
            url, trouble = "", "Its process ended."
            with contextlib.suppress(EOFError):
                url, trouble = pipe.recv()
            if trouble:
                raise click.ClickException(f"Cannot start {plan.name}. {trouble}")
            self._folder.file(plan.name, "pid").write_text(f"{self._running[plan.name].pid}\n")
            found.append(url)
        self._let_meet(plans[0].address)
        return found

    def _let_meet(self, address: str) -> None:
        """Until the clusters that are up have reached each other, a new domain would lag."""
        deadline, up = time.monotonic() + _MEETING_SECONDS, self._running.keys()
        session = Session(address, "", _MEETING_SECONDS * SECOND)
        with contextlib.closing(session), contextlib.suppress(ApiError):
            while time.monotonic() < deadline:
                feeds = session.call(methods.REPLICATION, Empty()).feeds
                sound = [f for f in feeds if {f.source, f.target} <= up and not f.trouble]
                if len(sound) == len(up) * (len(up) - 1):
                    return
                time.sleep(TICK_SECONDS)

    def _introduce(self, urls: list[str]) -> None:
        plans, names = self._plans, ",".join(plan.name for plan in self._plans)
        rows = (
            (p.name, p.address, url, str(self._running[p.name].pid), redact(p.store))
            for p, url in zip(plans, urls, strict=True)
        )
        output.table(["Cluster", "Address", "Web UI", "Process", "Store"], rows)
        first, every = f"tenuto --address {plans[0].address}", ",".join(p.address for p in plans)
        output.heading("Next")
        steps = {
            "Register a domain": f"{first} --domain shop domain register --clusters {names}",
            "Run a worker": f"tenuto --address {every} --domain shop worker MODULE",
            "Lose a cluster": f"tenuto dev kill {plans[-1].name}{self._data_flag}",
        }
        output.facts(steps.items(), 2)
        output.note("The clusters are ready. Ctrl-C stops them.")

    def _tend(self, plan: Plan) -> None:
        kill, revive = (self._folder.file(plan.name, verb) for verb in ("kill", "revive"))
        must_end, must_start = kill.exists(), revive.exists()
        if (child := self._running.get(plan.name)) and (must_end or not child.is_alive()):
            child.kill()
            child.join()
            del self._running[plan.name]
            self._folder.file(plan.name, "pid").unlink(missing_ok=True)
            remedy = f"tenuto dev revive {plan.name}{self._data_flag}"
            output.note(f"{plan.name} is down. To bring it back: {remedy}")
        if must_end:
            kill.unlink()
        if must_start:
            try:
                if plan.name not in self._running:
                    output.note(f"{plan.name} is up, with its UI at {self._start([plan])[0]}")
            except click.ClickException as error:
                output.note(error.message)
            revive.unlink()
