"""`@tenuto.signal`, `@tenuto.query` and `@tenuto.update`."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Protocol,
    Self,
    cast,
    overload,
)

from tenuto.sdk.definition import Definition


class Signal[Owner, **P](Definition):
    """A method that receives a signal. On an instance it is an ordinary method."""

    if TYPE_CHECKING:

        def _on(self, workflow: Owner) -> None: ...

    @classmethod
    def named[Returned = Any](cls, name: str) -> Signal[Any, ...]:
        return cast("Signal[Any, ...]", cls._named(name, None))

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else functools.partial(self.function, instance)


class Query[Owner, **P, Result](Definition):
    """A method that reads the workflow's state. On an instance it is an ordinary method."""

    strong = True

    if TYPE_CHECKING:

        def _on(self, workflow: Owner) -> None: ...

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        super().__init__(function, name)
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"The query {self.name} must be a plain `def`: it cannot wait.")

    @classmethod
    def named[Returned = Any](
        cls, name: str, *, returns: type[Returned] | UnionType | None = None
    ) -> Query[Any, ..., Returned]:
        return cast("Query[Any, ..., Returned]", cls._named(name, returns))

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, Result]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else functools.partial(self.function, instance)

    def options(self, *, strong: bool) -> Self:
        """A strong query sees all that was acknowledged before it; another does not wait."""
        return self._with(strong=strong)


class Update[Owner, **P, Result](Definition):
    """A method that changes state and answers. On an instance it is an ordinary method."""

    id = ""
    validate: Callable[..., None] | None = None

    if TYPE_CHECKING:

        def _on(self, workflow: Owner) -> None: ...

    @classmethod
    def named[Returned = Any](
        cls, name: str, *, returns: type[Returned] | UnionType | None = None
    ) -> Update[Any, ..., Returned]:
        return cast("Update[Any, ..., Returned]", cls._named(name, returns))

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else functools.partial(self.function, instance)

    def validator[V: Callable[..., None]](self, method: V) -> V:
        """Decorates a method with the same parameters, which raises to reject the update."""
        if inspect.iscoroutinefunction(method):
            raise TypeError(f"The validator of {self.name} must be a plain `def`: it cannot wait.")
        self.validate = method
        return method

    def options(self, *, id: str) -> Self:
        """An id takes effect once. Sending it again gives the first outcome."""
        if not (id and isinstance(id, str)):
            raise ValueError(f"An update's id must be a string that is not empty, not {id!r}.")
        return self._with(id=id)


type _Handler[W, **P] = Callable[Concatenate[W, P], Coroutine[Any, Any, None] | None]


class _SignalDecorator(Protocol):
    def __call__[W, **P](self, function: _Handler[W, P], /) -> Signal[W, P]: ...


@overload
def signal[W, **P](function: _Handler[W, P], /) -> Signal[W, P]: ...
@overload
def signal(*, name: str) -> _SignalDecorator: ...
def signal(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a signal's handler, async or not, in a workflow's class."""
    if function is None:
        return lambda function: Signal(function, name)
    return Signal(function, name)


class _QueryDecorator(Protocol):
    def __call__[W, **P, R](
        self, function: Callable[Concatenate[W, P], R], /
    ) -> Query[W, P, R]: ...


@overload
def query[W, **P, R](function: Callable[Concatenate[W, P], R], /) -> Query[W, P, R]: ...
@overload
def query(*, name: str) -> _QueryDecorator: ...
def query(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a query's handler in a workflow's class. It must not change the workflow's state."""
    if function is None:
        return lambda function: Query(function, name)
    return Query(function, name)


class _UpdateDecorator(Protocol):
    @overload
    def __call__[W, **P, R](
        self, function: Callable[Concatenate[W, P], Coroutine[Any, Any, R]], /
    ) -> Update[W, P, R]: ...
    @overload
    def __call__[W, **P, R](
        self, function: Callable[Concatenate[W, P], R], /
    ) -> Update[W, P, R]: ...


@overload
def update[W, **P, R](
    function: Callable[Concatenate[W, P], Coroutine[Any, Any, R]], /
) -> Update[W, P, R]: ...
@overload
def update[W, **P, R](function: Callable[Concatenate[W, P], R], /) -> Update[W, P, R]: ...
@overload
def update(*, name: str) -> _UpdateDecorator: ...
def update(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define an update's handler, async or not, in a workflow's class."""
    if function is None:
        return lambda function: Update(function, name)
    return Update(function, name)
