"""`tenuto store`: works on a store directly, with no server."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from tenuto.cli import flags, output, running, terminal
from tenuto.cli.configured import store_option

if TYPE_CHECKING:
    from tenuto.store.sqlite_backup import Copied


@click.group(cls=flags.Group)
def store() -> None:
    """Back up a SQLite store, restore it, or move a store to another database."""


def _progress(stage: str, rows: int | None) -> AbstractContextManager[Callable[[int], None]]:
    return terminal.progress(stage, (lambda: rows) if rows else None)


@store.command()
@click.argument("source", metavar="FROM", envvar="TENUTO_COPY_FROM")
@click.argument("target", metavar="TO", envvar="TENUTO_COPY_TO")
def copy(source: str, target: str) -> None:
    """Copy a stopped store into an empty one of any kind, and verify the copy.

    FROM and TO are stores' URLs. To keep passwords off the command line, give them in
    TENUTO_COPY_FROM and TENUTO_COPY_TO. An interrupted copy can be run again.
    """
    from tenuto.env import Env
    from tenuto.store import urls
    from tenuto.store.copy import copy

    counts = running.run(copy(source, target, Env(), _progress))
    output.facts((name.capitalize(), count) for name, count in counts.items() if count)
    output.say(f"Copied and verified. From now on, serve only {urls.redact(target)}.")


def _file(url: str) -> str:
    from tenuto.store import sqlite_path, urls
    from tenuto.store.sqlite_file import MEMORY

    if (path := sqlite_path(url)) in ("", MEMORY):
        raise click.ClickException(
            f"{urls.redact(url)} is not a SQLite file, as sqlite:///tenuto.db is. "
            "A database server has its own tools for backups."
        )
    return path


def _copying(stage: str, work: Callable[[], Copied]) -> Copied:
    from tenuto.store.protocol import StoreError

    try:
        with terminal.progress(stage):
            copied = work()
    except StoreError as error:
        raise click.ClickException(str(error)) from None
    counts = {"Runs": copied.runs, "Blobs": copied.blobs, "New archive files": copied.archived}
    output.facts((name, count) for name, count in counts.items() if count)
    return copied


@store.command()
@click.argument("file")
@store_option
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def backup(file: str, store: str, overwrite: bool) -> None:
    """Copy a SQLite store with its blobs to FILE, also while it is served, and verify the copy.

    The archive folder beside the store is copied to FILE-archive.
    """
    from tenuto.store import sqlite_backup

    path = _file(store)
    _copying("Backing up", lambda: sqlite_backup.back_up(path, file, overwrite=overwrite))
    output.say(f"{store} is backed up to {file}, and verified.")


@store.command()
@click.argument("file")
@store_option
@click.option("--overwrite", is_flag=True, help="Replace the store if it exists, and lose it.")
@click.option(
    "--last-cluster", is_flag=True, help="The clusters that it replicated with are lost for good."
)
def restore(file: str, store: str, overwrite: bool, last_cluster: bool) -> None:
    """Verify the backup in FILE, and make it the SQLite store. Its server must be stopped.

    What the store's archive folder lacks is added from FILE-archive.
    """
    from tenuto.store import schema, sqlite_backup

    path = _file(store)
    copied = _copying(
        "Restoring",
        lambda: sqlite_backup.restore(
            file, path, overwrite=overwrite, is_last_cluster=last_cluster
        ),
    )
    output.say(f"{store} is restored from {file}. Restart the workers too.")
    if copied.schema != schema.current("sqlite"):
        output.note(f"It has schema {copied.schema}. Run: tenuto schema update")
    if copied.has_index:
        output.note("Its search index is ahead of it. Run: tenuto search-index rebuild")
