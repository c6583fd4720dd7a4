import asyncio
import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support.processes import free_port

EXAMPLES = Path(__file__).parent.parent / "examples"

PRINTS = {
    "saga": [
        "booked flight",
        "booked hotel",
        "cancelled hotel",
        "cancelled flight",
        "Activity book failed: Failure: no cars left",
    ],
    "approval": ["please review a new chair", "only finance decides", "approved by finance"],
    "fan_out": [str(sum(n * n for n in range(1000)))],
    "file_session": [f"THE TEXT OF {name}" for name in "ABC"],
    "claim_check": [
        "claimcheck-worker-v1 (Processed)",
        "12884 bytes offloaded, 34 kept in history",
    ],
    "entity": ["balance 4999", "runs 3"],
}


@pytest.mark.parametrize("name", PRINTS)
def test_a_program_prints_what_it_should(tmp_path, name):
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.stdout.splitlines(), done.stderr) == (PRINTS[name], "")


def post(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/expenses/{path}", b"", timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize(
    "command",
    [
        "uvicorn fastapi_app:app --workers 3 --host 127.0.0.1 --port {}",
        "gunicorn django_app:app --preload --workers 3 --threads 4 --bind 127.0.0.1:{}",
    ],
    ids=lambda command: command.split()[0],
)
async def test_a_web_application_in_several_processes(processes, command):
    processes.env |= {"PYTHONPATH": str(EXAMPLES), "HOME": str(processes.folder)}
    await processes.server()
    await processes.worker("approval")
    port = free_port()
    words = [sys.executable, "-m", *command.format(port).split()]
    web = subprocess.Popen(words, cwd=processes.folder, env=processes.env)

    def use(id):
        paths = ["", "", "/approve/sales", "/approve/finance", "/approve/finance"]
        return [post(port, f"{id}{path}") for path in paths]

    try:
        while web.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            await asyncio.sleep(0.05)
        answers = await asyncio.gather(*(asyncio.to_thread(use, id) for id in range(24)))
    finally:
        web.terminate()
        await asyncio.to_thread(web.wait, 20)
    assert answers == [["submitted"] * 2 + [409] + ["approved by finance"] * 2] * 24
