"""One real server and worker for all of these tests. The commands run in this process."""

import asyncio
import contextlib
import itertools
import json
import re
import shlex
import time

import pytest
from click.testing import CliRunner

from support.processes import Processes
from tenuto.cli.root import root

_NUMBERS = itertools.count()


class Cli:
    def __init__(self, processes, domain="default"):
        self.processes, self.domain = processes, domain
        self.id = f"w{next(_NUMBERS)}x"
        """A workflow id, or the start of several, that no other test uses."""

    def run(self, line, *words, input=None, **env):
        """A line as typed, in which ID stands for `self.id`, and then words as they are."""
        typed = shlex.split(re.sub("(?<!Workflow)ID", self.id, line))
        where = ["--address", self.processes.address, "--domain", self.domain]
        result = CliRunner().invoke(
            root, [*where, *typed, *words], input, env, catch_exceptions=False, color=True
        )
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
        return result

    def __call__(self, line, *words, **settings):
        result = self.run(line, *words, **settings)
        assert result.exit_code == 0, result.output
        return result.stdout

    def fails(self, line, *words, code=1, **settings):
        result = self.run(line, *words, **settings)
        assert result.exit_code == code, result.output
        return result.stderr

    def json(self, line, *words):
        return [json.loads(each) for each in self(f"{line} --print_json", *words).splitlines()]

    def start(self, line, *words):
        return self.json(f"wf start {line}", *words)[0]["runId"]

    def started(self, workflow_id="ID"):
        """What its first event says."""
        (first,) = self.json(f"wf show -w {workflow_id} -eid 1")
        return first["workflowExecutionStartedEventAttributes"]

    def until(self, text, line):
        deadline = time.monotonic() + 30
        while text not in (printed := self.run(line).output):
            assert time.monotonic() < deadline, printed
            time.sleep(0.02)
        return printed


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    with contextlib.closing(Processes(tmp_path_factory.mktemp("cli"))) as processes:
        asyncio.run(processes.server())
        asyncio.run(processes.polling_worker("cli.desk"))
        yield processes


@pytest.fixture
def cli(served, tmp_path, monkeypatch):
    """In the domain that the worker serves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return Cli(served)


@pytest.fixture
def alone(cli):
    """In a new domain, which has no worker."""
    made = Cli(cli.processes, f"d{cli.id}")
    made("domain register")
    return made
