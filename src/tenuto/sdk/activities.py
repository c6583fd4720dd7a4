"""`@tenuto.activity`: a step that may touch the world, and whose outcome is recorded once."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Callable, Coroutine
from datetime import timedelta
from types import UnionType
from typing import (
    Any,
    Concatenate,
    Protocol,
    Self,
    TypedDict,
    Unpack,
    cast,
    overload,
)

from tenuto.sdk.definition import Definition
from tenuto.sdk.loop import WorkflowLoop
from tenuto.sdk.retry import Retry, micros
from tenuto.wire import pb
from tenuto.wire.values import FOREVER, duration


class ActivityOptions(TypedDict, total=False):
    timeout: timedelta | None
    """For one try. By default there is none while its worker lives."""

    retry: Retry

    task_list: str
    """By default the workflow's."""

    local: bool
    """Run beside the workflow, on its worker, and checkpoint the outcome."""

    heartbeat_timeout: timedelta | None
    """For an activity that a Go or Java worker runs. Tenuto's workers need none."""


@dataclasses.dataclass(frozen=True)
class Settings:
    timeout: timedelta | None = None
    retry: Retry = dataclasses.field(default_factory=Retry)
    task_list: str = ""
    local: bool = False
    heartbeat_timeout: timedelta | None = None

    def __post_init__(self) -> None:
        spans = (self.timeout, self.heartbeat_timeout)
        if any(micros(span) <= 0 for span in spans if span is not None):
            raise ValueError("An activity's timeout must be above zero.")
        if not isinstance(self.retry, Retry):
            raise TypeError(f"retry takes a policy, such as Retry(attempts=3), not {self.retry!r}.")
        if self.local and self.task_list:
            raise ValueError("A local activity runs beside its workflow, so it has no task list.")

    @functools.cached_property
    def template(self) -> bytes:
        """The part of the decision that is the same for every call."""
        silence = self.heartbeat_timeout
        return pb.ScheduleActivityTaskDecisionAttributes(
            heartbeat_timeout=duration(micros(silence)) if silence else None,
            task_list=pb.TaskList(name=self.task_list),
            schedule_to_close_timeout=duration(FOREVER),
            schedule_to_start_timeout=duration(FOREVER),
            start_to_close_timeout=duration(micros(self.timeout) if self.timeout else FOREVER),
            retry_policy=self.retry.policy(),
        ).SerializeToString()


_DEFAULTS = Settings()


class Activity[**P, Result](Definition):
    """Awaited in a workflow, it is a durable step. Anywhere else it is a plain call."""

    is_fake = False
    is_internal = False

    def __init__(
        self, function: Callable[..., Any], name: str | None, settings: Settings = _DEFAULTS
    ) -> None:
        super().__init__(function, name)
        self.settings = settings
        self.instance: object = None
        self.is_async = inspect.iscoroutinefunction(function)

    @classmethod
    def named[Returned = Any](
        cls, name: str, *, returns: type[Returned] | UnionType | None = None
    ) -> Activity[..., Returned]:
        """An activity whose code is elsewhere, as on a Go or Java worker."""
        return cast("Activity[..., Returned]", cls._named(name, returns))

    def __set_name__(self, owner: type, attribute: str) -> None:
        super().__set_name__(owner, attribute)
        if self.owner is owner and not self.is_named:
            self.name = f"{owner.__name__}.{attribute}"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Result]:
        loop = asyncio._get_running_loop()
        if isinstance(loop, WorkflowLoop):
            return loop.host.call_activity(self, args, kwargs)
        return self._call_directly(args, kwargs)

    def options(self, **options: Unpack[ActivityOptions]) -> Self:
        if self.is_remote and options.get("local"):
            raise ValueError(f"{self.name} runs elsewhere, so it cannot be local.")
        return self._with(settings=dataclasses.replace(self.settings, **options))

    def __get__[W, **Q, R](
        self: Activity[Concatenate[W, Q], R], instance: W | None, owner: type[W]
    ) -> Activity[Q, R]:
        unbound = instance is None or self.owner is None
        return cast("Activity[Q, R]", self if unbound else self._with(instance=instance))

    def invoke(self, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call the function itself."""
        if self.owner is None:
            return self.function(*args, **kwargs)
        if self.instance is None:
            raise TypeError(f"{self.name} is a method: call it on a {self.owner.__name__}.")
        return self.function(self.instance, *args, **kwargs)

    async def _call_directly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self.invoke(args, kwargs)
        return await result if inspect.isawaitable(result) else result


class _Decorator(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Activity[P, R]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> Activity[P, R]: ...


@overload
def activity[**P, R](function: Callable[P, Coroutine[Any, Any, R]], /) -> Activity[P, R]: ...
@overload
def activity[**P, R](function: Callable[P, R], /) -> Activity[P, R]: ...
@overload
def activity(*, name: str | None = None, **options: Unpack[ActivityOptions]) -> _Decorator: ...
def activity(function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Define an activity from a function or a method, async or not."""
    settings = Settings(**options)
    if function is None:
        return lambda function: Activity(function, name, settings)
    return Activity(function, name, settings)
