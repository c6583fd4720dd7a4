"""Finds a user's workflows, activities and payload settings in a module."""

import contextlib
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from tenuto.sdk.client import Client
    from tenuto.sdk.codec import Payloads
    from tenuto.sdk.worker import Worker


def load(target: str) -> tuple[Any, Any]:
    """The module, and its factory or else the module again."""
    name, _, factory = target.partition(":")
    name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    missing = click.ClickException(f"There is no module {name!r} in {os.getcwd()}.")
    if not name or name.startswith("."):
        raise missing
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise
    if factory and not callable(getattr(module, factory, None)):
        raise click.ClickException(f"The module {name} has no function {factory!r}.")
    return module, getattr(module, factory) if factory else module


def payloads(module: Any) -> Payloads | None:
    from tenuto.sdk.codec import Payloads

    settings = {id(v): v for v in vars(module).values() if isinstance(v, Payloads)}
    if len(settings) > 1:
        raise click.ClickException(f"{module.__name__} has several tenuto.Payloads. Keep one.")
    return next(iter(settings.values()), None)


async def make_worker(
    target: str,
    source: Any,
    client: Client,
    stack: contextlib.AsyncExitStack,
    task_list: str | None = None,
) -> Worker:
    """From what `load` found. It has not begun to work."""
    import inspect

    from tenuto.sdk import registry
    from tenuto.sdk.starting import DEFAULT_TASK_LIST
    from tenuto.sdk.worker import Worker

    if inspect.ismodule(source):
        try:
            task_list = DEFAULT_TASK_LIST if task_list is None else task_list
            return Worker(client, task_list, registry.in_module(source))
        except (TypeError, ValueError) as error:
            raise click.ClickException(f"Cannot run {target}: {error}") from None
    if inspect.isasyncgenfunction(source):
        source = contextlib.asynccontextmanager(source)
    elif inspect.isgeneratorfunction(source):
        source = contextlib.contextmanager(source)
    made = source(client)
    if inspect.isawaitable(made):
        made = await made
    elif isinstance(made, contextlib.AbstractAsyncContextManager) and not isinstance(made, Worker):
        made = await stack.enter_async_context(made)
    elif isinstance(made, contextlib.AbstractContextManager):
        made = stack.enter_context(made)
    if not isinstance(made, Worker):
        raise click.ClickException(f"{target} gave {made!r}, which is not a tenuto.Worker.")
    return made
