"""Interceptors: async functions that wrap each step, as middleware wraps a request."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from tenuto.wire import pb, reserved

Kind = Literal[
    "start",
    "signal",
    "query",
    "update",
    "run_workflow",
    "handle_signal",
    "handle_update",
    "call_activity",
    "start_child",
    "run_activity",
]
Headers = dict[str, bytes]


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    kind: Kind
    name: str
    workflow_id: str
    args: Sequence[Any]
    headers: Headers = dataclasses.field(default_factory=dict)
    """Changes reach the workflow or activity that the step starts, and all that it calls."""


Interceptor = Callable[[Step, Callable[[], Awaitable[Any]]], Awaitable[Any]]


def around(
    interceptors: Sequence[Interceptor], step: Step, proceed: Callable[[], Awaitable[Any]]
) -> Awaitable[Any]:
    """The first interceptor is the outermost."""
    for interceptor in reversed(interceptors):
        proceed = functools.partial(interceptor, step, proceed)
    return proceed()


def arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    return (*args, *kwargs.values())


def read_headers(message: Any) -> Headers:
    """All but Tenuto's own, which are meant for one run alone."""
    if not message.HasField("header"):
        return {}
    fields = message.header.fields
    return {
        key: fields[key].data
        for key in sorted(fields)
        if not key.startswith(reserved.HEADER_PREFIX)
    }


def write_headers(header: pb.Header, headers: Headers) -> None:
    for key, data in headers.items():
        header.fields[key].data = data
