"""Cadence's Go client over mutual TLS, with tokens."""

import json
import subprocess
from pathlib import Path

import pytest

from support.security import Secured

pytestmark = [pytest.mark.clients, pytest.mark.timeout(900)]


@pytest.mark.parametrize(("protocol", "offset"), [("grpc", 0), ("tchannel", 100)])
async def test_go_works_with_a_token_and_is_denied_without(processes, protocol, offset):
    program = processes.folder / "tour"
    subprocess.run(
        ["go", "build", "-o", program, "."], cwd=Path(__file__).parent / "go", check=True
    )
    secured = Secured(processes.folder)
    processes.env |= secured.server_variables | secured.client_variables
    server = await processes.server()
    groups = "PROCESS_GROUPS=workers,WRITE_GROUPS=writers"
    done = processes.run("--jwt-pk", "jwt.key", "domain", "update", "--domain_data", groups)
    assert done.returncode == 0, done.stderr
    tokens = {
        "worker": secured.token("workers"),
        "writer": secured.token("writers"),
        "expired": secured.token("writers", life=-1),
        "stranger": secured.token("others"),
    }
    words = [
        program,
        "secure",
        protocol,
        f"127.0.0.1:{processes.port + offset}",
        json.dumps(tokens),
    ]
    done = subprocess.run(words, cwd=processes.folder, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    denied = dict.fromkeys(["none", "worker", "expired", "stranger"], "denied")
    assert json.loads(done.stdout) == {"key": "KEY", "writer": "WRITER", **denied}
    assert '"level":"error"' not in server.log.read_text()
