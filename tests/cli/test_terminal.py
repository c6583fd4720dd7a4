"""The command as a process of its own: on a terminal, in a pipe, and under a shell."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import TENUTO


class Terminal:
    def __init__(self, cli, *words, stdout=None):
        self._ours, theirs = pty.openpty()
        self.shown = ""
        self.process = subprocess.Popen(
            [*TENUTO, "--address", cli.processes.address, "--domain", cli.domain, *words],
            env=cli.processes.env | {"TERM": "xterm", "NO_COLOR": ""},
            stdin=theirs,
            stdout=stdout or theirs,
            stderr=theirs,
        )
        os.close(theirs)

    def _read(self):
        assert select.select([self._ours], [], [], 30)[0], self.shown
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # Linux's way to say that the other end has closed.
            data = b""
        self.shown += data.decode(errors="replace")
        return data

    def expect(self, text, answer=""):
        while text not in self.shown:
            assert self._read(), self.shown
        os.write(self._ours, answer.encode())

    def end(self):
        while self._read():
            pass
        os.close(self._ours)
        return self.process.wait()


def test_a_batch_asks_first_and_shows_its_progress(cli):
    cli("wf run -w ID -wt echo")
    words = ["wf", "reset-batch", "-q", f"WorkflowID = '{cli.id}'", "--reason", "audit"]
    words += ["--reset_type", "LastDecisionCompleted"]
    refused = Terminal(cli, *words)
    refused.expect("Reset 1 workflow in default to LastDecisionCompleted? [y/N]", "\n")
    assert refused.end() == 1 and len(cli.json("wf la -w ID")) == 1

    with open("out.txt", "w+") as out:
        agreed = Terminal(cli, *words, stdout=out)
        agreed.expect("[y/N]", "y\n")
        assert agreed.end() == 0 and "Resetting" in agreed.shown and "1/1" in agreed.shown
        out.seek(0)
        assert "The new run is" in (saved := out.read()) and "\x1b" not in saved


def test_observe_is_live_and_ctrl_c_leaves_the_run_alone(cli):
    cli.start("-w ID -wt tray")
    watching = Terminal(cli, "wf", "observe", "-w", cli.id)
    watching.expect("DecisionTaskCompleted")
    cli("""wf signal -w ID -n put -i '"[bold]late:smile:"'""")
    watching.expect('"[bold]late:smile:"')
    watching.process.send_signal(signal.SIGINT)
    assert watching.end() == 130 and "Traceback" not in watching.shown
    assert watching.shown.rindex("\x1b[?25h") > watching.shown.rindex("\x1b[?25l")  # The cursor.
    assert "running" in cli("wf desc -w ID")


def test_an_interrupted_batch_accounts_for_every_run(cli):
    Path("ids.txt").write_text("".join(f"nobody-{n}\n" for n in range(100_000)))
    words = "wf reset-batch -if ids.txt --reset_type LastDecisionCompleted --re audit -y"
    batch = Terminal(cli, *words.split(), "--input_parallelism", "4")
    batch.expect("nobody-9")
    batch.process.send_signal(signal.SIGINT)
    assert batch.end() == 130
    failed, left = map(int, re.search(r"(\d+) failed, (\d+) not tried", batch.shown).groups())
    assert failed + left == 100_000 and f"nobody-{failed - 1} " in batch.shown
    assert f"nobody-{failed} " not in batch.shown


def test_more_asks_before_each_page(alone):
    for name in "abc":
        alone.start(f"-w run-{name} -wt T")
    paging = Terminal(alone, "wf", "list", "-op", "-ps", "1", "--more")
    paging.expect("Show more?", "\n")
    paging.expect("run-b", "n\n")
    assert paging.end() == 0 and "run-a" not in paging.shown


def test_a_closed_pipe_ends_it_quietly(cli):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*TENUTO, "--address", cli.processes.address, "domain", "list"]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_json_stays_json_on_a_console_without_unicode(cli):
    words = ["wf", "run", "-wt", "echo", "-i", '"é😀"']
    assert json.loads(cli.processes.run(*words, PYTHONIOENCODING="ascii").stdout) == "é😀"


async def test_observe_outlasts_a_restart_of_the_server(processes):
    server = await processes.server()
    processes.run("wf", "start", "-w", "a", "-wt", "T")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TENUTO, "wf", "ob", "-w", "a"], env=processes.env, **pipes) as watching:
        try:
            assert watching.stdout.readline().startswith("Event")
            await processes.end(server)
            assert "Waiting for the server." in watching.stderr.readline()
            await processes.server()
            processes.run("wf", "terminate", "-w", "a")
            assert watching.stdout.read().count("WorkflowExecution") == 2
            assert watching.wait() == 1
        finally:
            watching.kill()


@pytest.mark.skipif(not shutil.which("bash"), reason="It needs bash.")
def test_bash_completes_commands_flags_and_ids(cli):
    cli.start("-w ID-order -wt tray")
    script = f"""
        eval "$(tenuto completion bash)"
        tab() {{
            COMP_WORDS=(tenuto "$@") COMP_CWORD=$# COMPREPLY=()
            _tenuto_completion tenuto; echo "${{COMPREPLY[@]}}"
        }}
        tab wf reset-; tab wf start -wt T --retry_at; tab wf desc -w {cli.id}; tab --domain defa
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = cli.processes.env | {"PATH": path}
    result = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert result.stdout.split() == [
        "reset-batch",
        "--retry_attempts",
        f"{cli.id}-order",
        "default",
    ]
