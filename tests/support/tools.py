"""Runs the servers that `make test-all` installs, on the loopback interface."""

import contextlib
import http.client
import os
import shutil
import subprocess
import time
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
FOLDERS = ["minio/bin", "node/bin", "azurite/node_modules/.bin", "prometheus/usr/bin"]
PATH = os.pathsep.join([*(str(TOOLS / folder) for folder in FOLDERS), *os.get_exec_path()])
START_SECONDS = 180


@contextlib.contextmanager
def serving(words, folder, env, ready):
    """Runs a program in the folder, with its log there, from when `ready()` to the end."""
    assert shutil.which(words[0], path=PATH), f"{words[0]} is missing. `make test-all` installs it."
    log = folder / f"{Path(words[0]).name}.log"
    env = env | {"PATH": PATH, "HOME": str(folder)}
    with log.open("w") as file:
        process = subprocess.Popen(words, cwd=folder, env=env, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def http_status(port, method, path, headers=()):
    """None while nothing answers."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError):
        connection.request(method, path, headers=dict(headers))
        return connection.getresponse().status
