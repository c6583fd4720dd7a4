"""The workflows and activities that one worker runs, by name."""

import inspect
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tenuto.sdk.activities import Activity
from tenuto.sdk.definition import Definition
from tenuto.sdk.handlers import Query, Signal, Update
from tenuto.sdk.workflows import Workflow


@dataclass(frozen=True)
class WorkflowType:
    workflow: Workflow[Any, ..., Any]
    signals: dict[str, Signal[Any, ...]]
    queries: dict[str, Query[Any, ..., Any]]
    updates: dict[str, Update[Any, ..., Any]]


def _members[D: Definition](holder: object, kind: type[D]) -> list[D]:
    owner = holder if isinstance(holder, type) else type(holder)
    found = inspect.getmembers_static(owner, lambda member: isinstance(member, kind))
    return [getattr(holder, name) for name, _ in found]


def _defined_by(value: object) -> list[Any]:
    found: list[Any]
    if isinstance(value, Workflow | Activity):
        found = [value]
    else:
        found = _members(value, Workflow if isinstance(value, type) else Activity)
    return [each for each in found if not each.is_remote]


def in_module(module: types.ModuleType) -> list[object]:
    """Its workflows and activities: functions, workflow classes, and objects with activities."""
    return [value for value in vars(module).values() if _defined_by(value)]


class Registry:
    def __init__(self, definitions: Iterable[object]) -> None:
        self.workflows: dict[str, WorkflowType] = {}
        self.activities: dict[str, Activity[..., Any]] = {}
        for given in definitions:
            found = _defined_by(given)
            if not found:
                raise TypeError(
                    f"{given!r} is not a workflow or an activity. Decorate it with "
                    "@tenuto.workflow or @tenuto.activity. For a class whose methods are "
                    "activities, pass an instance."
                )
            for each in found:
                (self._add_workflow if isinstance(each, Workflow) else self._add_activity)(each)

    def _add_workflow(self, workflow: Workflow[Any, ..., Any]) -> None:
        _check_annotations(workflow)
        kind = WorkflowType(
            workflow,
            _handlers(workflow, Signal),
            _handlers(workflow, Query),
            _handlers(workflow, Update),
        )
        known = self.workflows.setdefault(workflow.name, kind).workflow
        if (known.function, known.owner) != (workflow.function, workflow.owner):
            raise _clash("workflows", workflow.name)

    def _add_activity(self, activity: Activity[..., Any]) -> None:
        if activity.owner and activity.instance is None:
            raise TypeError(
                f"The activity {activity.name} is a method. "
                f"Pass an instance of {activity.owner.__name__}."
            )
        _check_annotations(activity)
        known = self.activities.setdefault(activity.name, activity)
        if known.is_fake != activity.is_fake:
            self.activities[activity.name] = known if known.is_fake else activity
        elif known.function is not activity.function or known.instance is not activity.instance:
            raise _clash("activities", activity.name)


def _check_annotations(definition: Definition) -> None:
    """A worker should refuse to start, instead of failing its first task."""
    _ = definition.shape.decoders


def _clash(kind: str, name: str) -> ValueError:
    return ValueError(f"Two {kind} are named {name!r}. Give one of them another, with name=.")


def _handlers[D: Definition](workflow: Definition, kind: type[D]) -> dict[str, D]:
    found: dict[str, D] = {}
    for handler in _members(workflow.owner, kind) if workflow.owner else []:
        _check_annotations(handler)
        if found.setdefault(handler.name, handler) is not handler:
            raise _clash(f"handlers of {workflow.name}", handler.name)
    return found
