"""How a run is to be started, whether by a client, by a parent, by a schedule or as new."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, Self, TypedDict

from tenuto.env import SECOND
from tenuto.sdk import payloads
from tenuto.sdk.lanes import Lane
from tenuto.sdk.retry import Retry, micros
from tenuto.wire import lanes, pb
from tenuto.wire.values import FOREVER, duration

DEFAULT_TASK_LIST = "default"
DECISION_TIMEOUT = 10 * SECOND

Reuse = Literal["if_failed", "if_closed", "never", "replace"]
OnParentClose = Literal["cancel", "terminate", "abandon"]

_REUSE = {
    "if_failed": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY,
    "if_closed": pb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
    "never": pb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
    "replace": pb.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING,
}
PARENT_CLOSE = {
    "cancel": pb.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
    "terminate": pb.PARENT_CLOSE_POLICY_TERMINATE,
    "abandon": pb.PARENT_CLOSE_POLICY_ABANDON,
}

_Fields = tuple[tuple[str, bytes], ...]


class StartOptions(TypedDict, total=False):
    task_list: str
    """By default "default", or in a workflow that workflow's."""

    timeout: timedelta | None
    """For the whole run. By default there is none."""

    reuse: Reuse
    """When an id may start again. By default, only if its last run did not complete."""

    retry: Retry | None
    """Start over after a timeout, or when an activity's or a child's failure ends the run."""

    delay: timedelta | None
    cron: str
    memo: Mapping[str, object]
    search_attributes: Mapping[str, object]

    lane: Lane | str | None
    """Share a limit with the other runs that are started under its key. A key alone is serial."""

    cluster_attribute: str
    """In an active-active domain, as "region.west". A child has its parent's by default."""

    on_parent_close: OnParentClose
    """What happens to a child that is still open then. By default it is asked to cancel."""


def choice(name: str, value: object, kind: Any) -> None:
    if value not in (known := typing.get_args(kind)):
        raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}.")


def as_payloads(values: Mapping[str, object]) -> dict[str, pb.Payload]:
    return {key: pb.Payload(data=payloads.encode(value)) for key, value in values.items()}


@dataclasses.dataclass(frozen=True)
class Settings:
    task_list: str = ""
    timeout: timedelta | None = None
    reuse: Reuse = "if_failed"
    retry: Retry | None = None
    delay: timedelta | None = None
    cron: str = ""
    memo: _Fields = ()
    search_attributes: _Fields = ()
    lane: Lane | None = None
    on_parent_close: OnParentClose = "cancel"
    cluster_attribute: str = ""

    def __post_init__(self) -> None:
        if self.cluster_attribute and not all(str(self.cluster_attribute).partition(".")):
            raise ValueError('A cluster attribute is a scope and a name, as in "region.west".')
        choice("reuse", self.reuse, Reuse)
        choice("on_parent_close", self.on_parent_close, OnParentClose)
        if self.lane is not None and not (isinstance(self.lane, Lane) and self.lane.key):
            raise ValueError('A start\'s lane needs a key, as in Lane("customer-7").')
        if not isinstance(self.retry, Retry | None):
            raise TypeError(f"retry takes a policy, such as Retry(attempts=3), not {self.retry!r}.")

    def changed(self, options: StartOptions) -> Self:
        changes: dict[str, Any] = dict(options)
        for name in changes.keys() & {"memo", "search_attributes"}:
            changes[name] = tuple((k, payloads.encode(v)) for k, v in changes[name].items())
        if isinstance(key := changes.get("lane"), str):
            changes["lane"] = Lane(key)
        return dataclasses.replace(self, **changes)

    def refuse(self, use: str, *names: str) -> None:
        """Raise if an option is set that would be ignored."""
        for name in names:
            if getattr(self, name) != getattr(Settings, name):
                raise ValueError(f"The option {name} does not apply to {use}.")


def request(name: str, settings: Settings, task_list: str) -> pb.StartWorkflowExecutionRequest:
    """All but the ids and the input. `task_list` is the default."""
    return pb.StartWorkflowExecutionRequest.FromString(_template(name, settings, task_list))


@functools.lru_cache(maxsize=256)
def _template(name: str, settings: Settings, task_list: str) -> bytes:
    timeout = FOREVER if settings.timeout is None else micros(settings.timeout)
    delay = 0 if settings.delay is None else micros(settings.delay)
    made = pb.StartWorkflowExecutionRequest(
        workflow_type=pb.WorkflowType(name=name),
        task_list=pb.TaskList(name=settings.task_list or task_list),
        execution_start_to_close_timeout=duration(timeout),
        task_start_to_close_timeout=duration(DECISION_TIMEOUT),
        workflow_id_reuse_policy=_REUSE[settings.reuse],
        retry_policy=settings.retry.policy() if settings.retry else None,
        delay_start=duration(delay) if delay else None,
        cron_schedule=settings.cron,
    )
    if settings.cluster_attribute:
        attribute = made.active_cluster_selection_policy.cluster_attribute
        attribute.scope, _, attribute.name = settings.cluster_attribute.partition(".")
    if settings.lane:
        made.header.fields[lanes.HEADER].data = settings.lane.json
    for key, data in settings.memo:
        made.memo.fields[key].data = data
    for key, data in settings.search_attributes:
        made.search_attributes.indexed_fields[key].data = data
    return made.SerializeToString()
