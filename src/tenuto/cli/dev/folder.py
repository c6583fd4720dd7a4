"""The data folder of `tenuto dev`, through which `kill` and `revive` also reach it.

A request is a file, which is removed when it has been met. A cluster that serves has a `.pid` file.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

TICK_SECONDS = 0.05

_VERBS = ("kill", "revive")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.group = self.path / "clusters.yaml"
        self.archive = self.path / "archive"
        self.ready = self.path / "dev.ready"
        self._secret = self.path / "cluster-secret"
        self._lock = self.path / "dev.lock"

    def file(self, name: str, kind: str) -> Path:
        return self.path / f"{name}.{kind}"

    def secret(self) -> str:
        return self._secret.read_text().strip()

    @contextlib.contextmanager
    def held(self, names: Sequence[str]) -> Iterator[None]:
        import filelock

        with contextlib.ExitStack() as stack:
            try:
                if not self.path.exists():
                    self.path.mkdir(0o700, parents=True)
                    (self.path / ".gitignore").write_text("*\n")
                stack.enter_context(filelock.FileLock(self._lock, timeout=1))
                self._prepare(names)
            except filelock.Timeout:
                raise click.ClickException(
                    f"Another `tenuto dev` is using {self.path}. Stop it, or give another --data."
                ) from None
            except OSError as error:
                raise click.ClickException(f"Cannot use {self.path}: {error.strerror}.") from None
            stack.callback(self._clear, names)
            yield

    def _prepare(self, names: Sequence[str]) -> None:
        import secrets

        if self.group.exists() and not self._secret.exists():
            raise click.ClickException(
                f"{self.group} is not of `tenuto dev`, which would replace it. Give another --data."
            )
        if len(had := self._names()) > len(names):
            raise click.ClickException(
                f"{self.path} has {len(had)} clusters, which its domains may need. Give "
                f"--clusters {len(had)}, or another --data."
            )
        if not (self._secret.exists() and self.secret()):
            with open(os.open(self._secret, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(secrets.token_urlsafe())
        self._clear(names)

    def _clear(self, names: Sequence[str]) -> None:
        self.ready.unlink(missing_ok=True)
        for name in names:
            for kind in ("pid", *_VERBS):
                self.file(name, kind).unlink(missing_ok=True)

    def _names(self) -> list[str]:
        from tenuto.node import clusters

        if not self.group.exists():
            return []
        try:
            return list(clusters.read(self.group, "cluster0", self.secret()).members)
        except ValueError as error:
            raise click.ClickException(f"Remove {self.group}, which is damaged: {error}") from None

    def write_group(self, addresses: Mapping[str, str]) -> None:
        import yaml

        members = {
            name: {"initialFailoverVersion": version, "rpcAddress": address}
            for version, (name, address) in enumerate(addresses.items())
        }
        group = {"primaryClusterName": "cluster0", "clusterGroup": members}
        text = yaml.safe_dump({"clusterGroupMetadata": group}, sort_keys=False)
        self.group.write_text(f"# Written anew by each start of `tenuto dev`.\n{text}")

    def _is_held(self) -> bool:
        import filelock

        if not self._lock.exists():
            return False
        try:
            with filelock.FileLock(self._lock, blocking=False):
                return False
        except filelock.Timeout:
            return True

    def _check_held(self) -> None:
        if not self._is_held():
            raise click.ClickException(
                f"No `tenuto dev` is running on {self.path}. Start it, or give its --data."
            )

    def ask(self, verb: str, name: str) -> bool:
        """Says whether the cluster serves afterwards."""
        self._check_held()
        if name not in (names := self._names()):
            raise click.ClickException(f"There is no {name!r}. There are: {', '.join(names)}.")
        (request := self.file(name, verb)).touch()
        while request.exists():
            self._check_held()
            time.sleep(TICK_SECONDS)
        return self.file(name, "pid").exists()
