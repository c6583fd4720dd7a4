"""`tenuto schema`. These commands reach the store itself, not a server."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from tenuto.cli import flags, running
from tenuto.cli.configured import store_option

if TYPE_CHECKING:
    from tenuto.store.protocol import Database


def _on_database(store: str, work: Callable[[Database, str], Awaitable[None]]) -> None:
    from tenuto.env import Env
    from tenuto.store import connect, urls

    async def body() -> None:
        database = await connect(store, Env())
        try:
            await work(database, urls.redact(store))
        finally:
            await database.close()

    running.run(body())


async def existing_version(database: Database, where: str) -> str:
    if (found := await database.schema_version()) is None:
        raise click.ClickException(f"{where} has no schema. Run `tenuto schema setup`.")
    return found


@click.group(cls=flags.Group)
def schema() -> None:
    """Set up a store, update it, or see its version."""


@schema.command()
@store_option
def setup(store: str) -> None:
    """Set up an empty store. A server does this by itself, if it has the rights."""
    from tenuto.store import schema as schemas

    async def work(database: Database, where: str) -> None:
        if is_empty := await database.schema_version() is None:
            await database.set_up()
        schemas.check(database.backend, found := await database.schema_version(), where)
        click.echo(f"{where} {'is set up with' if is_empty else 'already has'} schema {found}.")

    _on_database(store, work)


@schema.command()
@store_option
def update(store: str) -> None:
    """Bring a store to the schema of this version. If it is interrupted, run it again."""
    from tenuto.store import schema as schemas
    from tenuto.store.sqlite_database import SqliteDatabase

    async def work(database: Database, where: str) -> None:
        before = found = await existing_version(database, where)
        for version, changes in schemas.versions(database.backend).items():
            if schemas.number(version) > schemas.number(found):
                await database.migrate(found := version, changes)
                click.echo(f"Applied {version}.")
        schemas.check(database.backend, found, where)
        if isinstance(database, SqliteDatabase) and database.backup:
            click.echo(f"The file as it was is in {database.backup}.")
        click.echo(f"{where} {'already has' if found == before else 'now has'} schema {found}.")

    _on_database(store, work)


@schema.command()
@store_option
def version(store: str) -> None:
    """Show a store's schema version. It fails if this version of Tenuto cannot use the store."""
    from tenuto.store import schema as schemas

    async def work(database: Database, where: str) -> None:
        click.echo(found := await existing_version(database, where))
        schemas.check(database.backend, found, where)

    _on_database(store, work)
