"""`@tenuto.workflow`, `@tenuto.signal` and `@tenuto.query`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from tenuto.env import SECOND
from tenuto.sdk.definition import Definition
from tenuto.sdk.retry import micros
from tenuto.wire import pb
from tenuto.wire.values import FOREVER, duration

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
W = TypeVar("W")
R_co = TypeVar("R_co", covariant=True)
W_co = TypeVar("W_co", covariant=True)
W_contra = TypeVar("W_contra", contravariant=True)

DEFAULT_TASK_LIST = "default"
DECISION_TIMEOUT = 10 * SECOND

Reuse = Literal["if_failed", "if_closed", "never", "replace"]

_REUSE = {
    "if_failed": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY,
    "if_closed": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
    "never": pb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
    "replace": pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING,
}


class StartOptions(TypedDict, total=False):
    task_list: str

    timeout: timedelta | None
    """For the whole run. By default there is none."""

    reuse: Reuse
    """When an id may start again. By default, only if its last run did not complete."""

    delay: timedelta | None
    cron: str


@dataclasses.dataclass(frozen=True)
class Settings:
    task_list: str = DEFAULT_TASK_LIST
    timeout: timedelta | None = None
    reuse: Reuse = "if_failed"
    delay: timedelta | None = None
    cron: str = ""

    def __post_init__(self) -> None:
        if self.reuse not in _REUSE:
            raise ValueError(f"reuse must be one of {', '.join(_REUSE)}, not {self.reuse!r}.")


@functools.lru_cache(maxsize=256)
def start_template(name: str, settings: Settings) -> bytes:
    """The part of a start request that is the same for every run."""
    timeout = FOREVER if settings.timeout is None else micros(settings.timeout)
    delay = 0 if settings.delay is None else micros(settings.delay)
    return pb.StartWorkflowExecutionRequest(
        workflow_type=pb.WorkflowType(name=name),
        task_list=pb.TaskList(name=settings.task_list),
        execution_start_to_close_timeout=duration(timeout),
        task_start_to_close_timeout=duration(DECISION_TIMEOUT),
        workflow_id_reuse_policy=_REUSE[settings.reuse],
        delay_start=duration(delay) if delay else None,
        cron_schedule=settings.cron,
    ).SerializeToString()


class Signal(Definition, Generic[W_contra, P]):
    """A method that receives a signal. On an instance it is an ordinary method."""

    if TYPE_CHECKING:

        def _on(self, workflow: W_contra) -> None: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else functools.partial(self.function, instance)


class Query(Definition, Generic[W_contra, P, R_co]):
    """A method that reads the workflow's state. On an instance it is an ordinary method."""

    strong = True

    if TYPE_CHECKING:

        def _on(self, workflow: W_contra) -> None: ...

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        super().__init__(function, name)
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"The query {self.name} must be a plain `def`: it cannot wait.")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[P, R_co]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else functools.partial(self.function, instance)

    def options(self, *, strong: bool) -> Self:
        """A strong query sees all that was acknowledged before it; another does not wait."""
        return self._with(strong=strong)


class Workflow(Definition, Generic[W_co, P, R_co]):
    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        super().__init__(function, name)
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"The workflow {self.name} must be an `async def`.")
        self.id = ""
        self.settings = Settings()
        self.first_signal: tuple[str, bytes] | None = None

    def __set_name__(self, owner: type, attribute: str) -> None:
        super().__set_name__(owner, attribute)
        if self.owner is owner and not self.is_named:
            self.name = owner.__name__

    def __get__(
        self: "Workflow[None, Concatenate[W, Q], R]", instance: None, owner: type[W]
    ) -> "Workflow[W, Q, R]":
        inherited = self.owner not in (None, owner)
        found = self._with(owner=owner, name=owner.__name__) if inherited else self
        return cast("Workflow[W, Q, R]", found)

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            raise TypeError(f"A workflow is not called. Use client.execute({self.name}, ...).")

    def options(self, *, id: str | None = None, **options: Unpack[StartOptions]) -> Self:
        """The same workflow, to be started differently. Without an id, each start makes one up."""
        if id is not None and not (id and isinstance(id, str)):
            raise ValueError(f"A workflow's id must be a string that is not empty, not {id!r}.")
        settings = dataclasses.replace(self.settings, **options) if options else self.settings
        return self._with(id=self.id if id is None else id, settings=settings)

    def with_signal(
        self: "Workflow[W, P, R]", signal: Signal[W, Q], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> "Workflow[W, P, R]":
        """Starting the result signals the id's open run, or else starts one with this signal."""
        Signal.expect(signal)
        return self._with(first_signal=(signal.name, signal.shape.encode_arguments(args, kwargs)))


class _WorkflowDecorator(Protocol):
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Workflow[None, P, R]: ...


@overload
def workflow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[None, P, R]: ...
@overload
def workflow(*, name: str) -> _WorkflowDecorator: ...
def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a workflow from an async function, or from the one method that runs a class."""
    if function is None:
        return lambda function: Workflow(function, name)
    return Workflow(function, name)


_Handler = Callable[Concatenate[W, P], Coroutine[Any, Any, None] | None]


class _SignalDecorator(Protocol):
    def __call__(self, function: _Handler[W, P], /) -> Signal[W, P]: ...


@overload
def signal(function: _Handler[W, P], /) -> Signal[W, P]: ...
@overload
def signal(*, name: str) -> _SignalDecorator: ...
def signal(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a signal's handler, async or not, in a workflow's class."""
    if function is None:
        return lambda function: Signal(function, name)
    return Signal(function, name)


class _QueryDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[W, P], R], /) -> Query[W, P, R]: ...


@overload
def query(function: Callable[Concatenate[W, P], R], /) -> Query[W, P, R]: ...
@overload
def query(*, name: str) -> _QueryDecorator: ...
def query(function: Any = None, /, *, name: str | None = None) -> Any:
    """Define a query's handler in a workflow's class. It must not change the workflow's state."""
    if function is None:
        return lambda function: Query(function, name)
    return Query(function, name)
