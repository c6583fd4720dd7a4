"""What the decorators have in common."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

from tenuto.sdk.payloads import LooseShape, Shape


class Definition:
    """A function with its name on the wire. `owner` is its class, if it is a method."""

    is_remote = False
    """Whether it is only a name, for code that runs elsewhere."""

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                f"Decorate a function or a method, not {function!r}. Options go by keyword."
            )
        if isinstance(function, staticmethod | classmethod):
            raise TypeError(f"Leave out @{type(function).__name__}, or use a plain function.")
        self.function = function
        self.is_named = name is not None
        self.name = name or function.__name__
        self.owner: type | None = None
        self.shape = Shape(function, is_method=False)
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]

    def __set_name__(self, owner: type, attribute: str) -> None:
        # Any other class attribute merely refers to a definition made elsewhere.
        if self.owner is None and self.function.__qualname__ == f"{owner.__qualname__}.{attribute}":
            self.owner = owner
            self.shape = Shape(self.function, is_method=True)

    @classmethod
    def _named(cls, name: str, returns: object) -> Any:
        if not (name and isinstance(name, str)):
            raise ValueError(f"A name must be a string that is not empty, not {name!r}.")

        def elsewhere(*_: object) -> None:
            raise TypeError(f"{name} runs elsewhere, so only a workflow can call it.")

        made = cls(lambda: None, name)
        return made._with(function=elsewhere, shape=LooseShape(name, returns), is_remote=True)

    @classmethod
    def expect(cls, value: object) -> None:
        if not isinstance(value, cls):
            kind = cls.__name__.lower()
            article = "an" if kind[0] in "au" else "a"
            raise TypeError(
                f"{value!r} is not {article} {kind}. Pass what @tenuto.{kind} decorates: "
                "the function itself, or a method by its class, as in Review.run."
            )

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        changed.__dict__.update(changes)
        return changed

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"
