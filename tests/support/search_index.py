"""A real OpenSearch or Elasticsearch on loopback. `pytest --search-index HOME` searches on it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from support.processes import free_port, unprivileged
from tenuto.env import SECOND


class Cluster:
    def __init__(self, home, folder):
        """`home` is an unpacked distribution, or a conda environment with OpenSearch."""
        java = home / "lib/jvm"
        if (home / "libexec/opensearch").exists():
            home = home / "libexec/opensearch"
        name = "opensearch" if (home / "bin/opensearch").exists() else "elasticsearch"
        self._home, port = folder / "home", free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        # Copies, which an unprivileged user can reach and write to.
        shutil.copytree(home, self._home, ignore=_unneeded)
        for each in ("plugins", "logs"):
            (self._home / each).mkdir(exist_ok=True)
        settings = {
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        if (self._home / "modules/x-pack-security").exists():
            settings["xpack.security.enabled"] = "false"
        lines = (f"{key}: {value}\n" for key, value in settings.items())
        (self._home / f"config/{name}.yml").write_text("".join(lines))
        prefix = "OPENSEARCH" if name == "opensearch" else "ES"
        if not java.exists():
            java = Path(
                os.environ.get("JAVA_HOME") or Path(shutil.which("java")).resolve().parents[1]
            )
        as_other, self._user = unprivileged(java / "bin/java", folder)
        self._command = [*as_other, "bash", self._home / "bin" / name]
        self._env = {
            "PATH": os.environ["PATH"],
            "JAVA_HOME": str(java),
            f"{prefix}_JAVA_HOME": str(java),
            f"{prefix}_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
            f"{prefix}_TMPDIR": str(folder),
        }
        self._log = folder / "log"

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._home,
                env=self._env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._user,
            )
        end = time.monotonic() + 240
        while time.monotonic() < end and self._process.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if self.http.get("/_cluster/health?wait_for_status=yellow").is_success:
                    return
            time.sleep(0.2)
        raise AssertionError(self._log.read_text()[-3000:])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def emptied(self):
        for name in self.http.get("/_alias").json():
            self.http.delete(f"/{name}")
        return self.url


def _unneeded(folder, names):
    """Modules only slow the start, and some would fetch data or report on their use."""
    needed = ("transport-netty4", "x-pack-core", "x-pack-security")
    return [name for name in names if name not in needed] if folder.endswith("modules") else []


@contextlib.contextmanager
def running(home):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        # A cold JVM on a busy machine takes its time over each new index.
        patch.setattr("tenuto.store.index.cluster.Cluster.patience", 40 * SECOND)
        cluster = Cluster(Path(home).resolve(), Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.http.close()
            cluster.kill()
