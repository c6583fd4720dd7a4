"""The flags that stand for keys of a server's configuration."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tenuto.wire.address import DEFAULT_STORE

if TYPE_CHECKING:
    from tenuto.configuring import Layers
    from tenuto.node.config import Config

_GIVEN = "configured"


def flag[F: Callable[..., Any]](key: str, *names: str, **settings: Any) -> Callable[[F], F]:
    """Its value goes to the configuration, and not to the command."""

    def note(context: click.Context, option: click.Parameter, value: Any) -> None:
        if (
            context.get_parameter_source(option.name or "")
            == click.core.ParameterSource.COMMANDLINE
        ):
            context.meta.setdefault(_GIVEN, {})[key] = (names[0], value)

    return click.option(*names, expose_value=False, callback=note, **settings)


store = flag("store", "--store", metavar="URL", help=f"The store. By default {DEFAULT_STORE}.")
search_index = flag(
    "searchIndex",
    "--search-index",
    metavar="URL",
    help="An OpenSearch or Elasticsearch cluster that keeps the store's search index.",
)


def layered(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--config`, and gives the command the `Layers` of the file, variables and flags."""

    @click.option(
        "--config",
        envvar="TENUTO_CONFIG",
        show_envvar=True,
        metavar="FILE",
        help="The server's YAML file. Environment variables and flags override it.",
    )
    @functools.wraps(command)
    def run(config: str | None, **others: Any) -> None:
        from tenuto.configuring import BadSetting
        from tenuto.node.config import gather

        flags = click.get_current_context().meta.get(_GIVEN, {})
        try:
            command(gather(config, os.environ, flags), **others)
        except BadSetting as error:
            raise click.ClickException(str(error)) from None

    return run


def _keys(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(layers: Layers[Config], **others: Any) -> None:
            config = layers.settle()
            command(**{name: getattr(config, name) for name in names}, **others)

        return layered(run)

    return decorate


def store_option(command: Callable[..., None]) -> Callable[..., None]:
    return store(_keys("store")(command))


def store_and_index_options(command: Callable[..., None]) -> Callable[..., None]:
    return store(search_index(_keys("store", "search_index")(command)))
