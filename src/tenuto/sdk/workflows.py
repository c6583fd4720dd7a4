"""`@tenuto.workflow`."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from types import UnionType
from typing import (
    Any,
    Concatenate,
    Protocol,
    Self,
    Unpack,
    cast,
    overload,
)

from tenuto.sdk.definition import Definition
from tenuto.sdk.handlers import Signal
from tenuto.sdk.loop import WorkflowLoop
from tenuto.sdk.starting import Settings, StartOptions


class Workflow[Owner, **P, Result](Definition):
    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        super().__init__(function, name)
        self.id = ""
        self.settings = Settings()
        self.first_signal: tuple[str, bytes] | None = None

    @classmethod
    def named[Returned = Any](
        cls, name: str, *, returns: type[Returned] | UnionType | None = None
    ) -> Workflow[Any, ..., Returned]:
        """A workflow whose code is elsewhere, as on a Go or Java worker."""
        return cast("Workflow[Any, ..., Returned]", cls._named(name, returns))

    def __set_name__(self, owner: type, attribute: str) -> None:
        super().__set_name__(owner, attribute)
        if self.owner is owner and not self.is_named:
            self.name = owner.__name__

    def __get__[W, **Q, R](
        self: Workflow[None, Concatenate[W, Q], R], instance: None, owner: type[W]
    ) -> Workflow[W, Q, R]:
        inherited = self.owner not in (None, owner)
        found = self._with(owner=owner, name=owner.__name__) if inherited else self
        return cast("Workflow[W, Q, R]", found)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Result]:
        """In a workflow: run this one as a child, and give its result."""
        loop = asyncio._get_running_loop()
        if not isinstance(loop, WorkflowLoop):
            raise TypeError(f"Only a workflow calls another. Use client.execute({self.name}, ...).")
        return loop.host.call_child(self, args, kwargs)

    def options(self, *, id: str | None = None, **options: Unpack[StartOptions]) -> Self:
        """The same workflow, to be started differently. Without an id, each start makes one up."""
        if id is not None and not (id and isinstance(id, str)):
            raise ValueError(f"A workflow's id must be a string that is not empty, not {id!r}.")
        settings = self.settings.changed(options) if options else self.settings
        return self._with(id=self.id if id is None else id, settings=settings)

    def with_signal[W, R, **Q](
        self: Workflow[W, P, R], signal: Signal[W, Q], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> Workflow[W, P, R]:
        """Starting the result signals the id's open run, or else starts one with this signal."""
        Signal.expect(signal)
        return self._with(first_signal=(signal.name, signal.shape.encode_arguments(args, kwargs)))


class _WorkflowDecorator(Protocol):
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Workflow[None, P, R]: ...


@overload
def workflow[**P, R](function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[None, P, R]: ...
@overload
def workflow(*, name: str) -> _WorkflowDecorator: ...
def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a workflow from an async function, or from the one method that runs a class."""
    if function is None:
        return lambda function: workflow(function, name=name)  # type: ignore[call-overload]
    made = Workflow[None, ..., Any](function, name)
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"The workflow {made.name} must be an `async def`.")
    return made
