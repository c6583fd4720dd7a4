"""`tenuto search-index`. These commands open the store themselves."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import click

from tenuto.cli import configured, flags, output, running, schema

if TYPE_CHECKING:
    from tenuto.store.index.registry import Registration
    from tenuto.store.index.search_index import SearchIndex
    from tenuto.store.protocol import Store


@click.group("search-index", cls=flags.Group)
def search_index() -> None:
    """Check, rebuild or remove the search index."""


@contextlib.asynccontextmanager
async def _opened(
    store_url: str, index_url: str | None
) -> AsyncIterator[tuple[Store, Registration, SearchIndex | None]]:
    from tenuto.env import Env
    from tenuto.store import connect, open_store, urls
    from tenuto.store.index import indexed, registry

    async with contextlib.AsyncExitStack() as stack:
        database = await connect(store_url, Env())
        try:
            await schema.existing_version(
                database, urls.redact(store_url)
            )  # Or it would be set up.
        finally:
            await database.close()
        store, index = await open_store(store_url, Env()), None
        stack.push_async_callback(store.close)
        if (found := await registry.read(store)) is None or not found.where:
            raise click.ClickException(
                "This store has no search index. `tenuto server --search-index URL` gives it one."
            )
        if index_url:
            cluster = indexed.reach(index_url)
            stack.push_async_callback(cluster.close)
            registry.check(found, cluster.where)
            from tenuto.store.index.search_index import SearchIndex

            index = SearchIndex(cluster, store, Env(), found)
        yield store, found, index


@search_index.command()
@configured.store_and_index_options
def status(store: str, search_index: str | None) -> None:
    """Show how far behind it is and, given its URL, whether it is complete."""
    from tenuto.env import Env
    from tenuto.store.index import indexed

    async def work() -> None:
        async with _opened(store, search_index) as (opened, _, index):
            output.say(await indexed.describe(opened, Env()))
            if index:
                is_complete = (await index.state()).is_complete
                output.say("It is complete." if is_complete else "It has yet to be built in full.")

    running.run(work())


@search_index.command()
@configured.store_and_index_options
def rebuild(store: str, search_index: str | None) -> None:
    """Delete it, so that the servers build it again. Searches fail until they have."""

    async def work() -> None:
        async with _opened(store, search_index) as (_, found, index):
            if index is None:
                raise click.UsageError(f"Give --search-index, for {found.where}.")
            await index.delete()
            output.say(f"{found.name} is deleted. The servers build it again from the store.")

    running.run(work())


@search_index.command()
@configured.store_and_index_options
def remove(store: str, search_index: str | None) -> None:
    """Stop keeping it and, given its URL, delete it. The store answers searches again."""
    from tenuto.store.index import registry

    async def work() -> None:
        async with _opened(store, search_index) as (opened, found, index):
            await registry.remove(opened, found)
            output.say("The store has no search index now. Take --search-index from its servers.")
            if index:
                await index.delete()
            else:
                output.say(f"Delete {found.name} at {found.where} yourself.")

    running.run(work())
