"""Schedules, which start a workflow at set times."""

import dataclasses
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from tenuto.sdk import starting
from tenuto.sdk.listing import optional_time
from tenuto.sdk.retry import micros
from tenuto.sdk.workflows import Workflow
from tenuto.wire import methods, pb
from tenuto.wire.errors import BadRequest, NotFound
from tenuto.wire.values import duration, from_datetime, recast, timestamp

if TYPE_CHECKING:
    from tenuto.sdk.client import Client


Overlap = Literal["skip_new", "buffer", "concurrent", "cancel_previous", "terminate_previous"]
CatchUp = Literal["skip", "one", "all"]


def _time(time: datetime | None) -> Any:
    return None if time is None else timestamp(from_datetime(time))


def _overlap(overlap: Overlap) -> Any:
    starting.choice("overlap", overlap, Overlap)
    return f"SCHEDULE_OVERLAP_POLICY_{overlap.upper()}"


@dataclasses.dataclass(frozen=True)
class Cron:
    """When a schedule fires, and what it does about earlier runs and missed times."""

    expression: str
    _: dataclasses.KW_ONLY
    start: datetime | None = None
    end: datetime | None = None
    jitter: timedelta = timedelta(0)
    overlap: Overlap = "skip_new"
    limit: int = 0
    """Of the buffer or of concurrent runs, whichever `overlap` has."""

    catch_up: CatchUp = "skip"
    catch_up_window: timedelta = timedelta(0)
    pause_on_failure: bool = False

    def _parts(self) -> dict[str, Any]:
        starting.choice("catch_up", self.catch_up, CatchUp)
        spec = pb.ScheduleSpec(
            cron_expression=self.expression,
            start_time=_time(self.start),
            end_time=_time(self.end),
            jitter=duration(micros(self.jitter)),
        )
        policies = pb.SchedulePolicies(
            overlap_policy=_overlap(self.overlap),
            buffer_limit=self.limit * (self.overlap == "buffer"),
            concurrency_limit=self.limit * (self.overlap == "concurrent"),
            catch_up_policy=pb.ScheduleCatchUpPolicy.Value(
                f"SCHEDULE_CATCH_UP_POLICY_{self.catch_up.upper()}"
            ),
            catch_up_window=duration(micros(self.catch_up_window)),
            pause_on_failure=self.pause_on_failure,
        )
        return {"spec": spec, "policies": policies}


@dataclasses.dataclass(frozen=True)
class ScheduleState:
    cron: str
    workflow_type: str
    is_paused: bool
    next_run_at: datetime | None
    last_run_at: datetime | None
    runs: int
    skipped: int
    missed: int


class Schedule:
    """Comes from `client.schedule`. All but `set` and `delete` may raise `NotFound`."""

    def __init__(self, client: Client, id: str) -> None:
        self.id = id
        self._client = client
        self._name: dict[str, Any] = {"domain": client.domain, "schedule_id": id}

    def __repr__(self) -> str:
        return f"<schedule {self.id!r}>"

    async def set[**P](
        self, cron: Cron, workflow: Workflow[Any, P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Create the schedule, or change it. The workflow's id, if any, prefixes its runs' ids."""
        Workflow.expect(workflow)
        if not isinstance(cron, Cron):
            raise TypeError(f"Say when with a Cron, as in tenuto.Cron({cron!r}).")
        workflow.settings.refuse(
            "a schedule", "delay", "cron", "reuse", "lane", "cluster_attribute"
        )
        if workflow.first_signal:
            raise ValueError("A schedule cannot start a workflow with a signal.")
        start = recast(
            starting.request(workflow.name, workflow.settings, starting.DEFAULT_TASK_LIST),
            pb.StartWorkflowAction,
            workflow_id_prefix=workflow.id,
            input=pb.Payload(data=workflow.shape.encode_arguments(args, kwargs)),
        )
        client = self._client
        await client.codec.seal(start)
        parts: dict[str, Any] = (
            self._name | cron._parts() | {"action": pb.ScheduleAction(start_workflow=start)}
        )
        try:
            await client.call(methods.CREATE_SCHEDULE, pb.CreateScheduleRequest(**parts))
        except BadRequest as refusal:  # That is also how Cadence says that it exists.
            try:
                await client.call(methods.UPDATE_SCHEDULE, pb.UpdateScheduleRequest(**parts))
            except NotFound:
                raise refusal from None

    async def describe(self) -> ScheduleState:
        found = await self._client.call(
            methods.DESCRIBE_SCHEDULE, pb.DescribeScheduleRequest(**self._name)
        )
        return ScheduleState(
            found.spec.cron_expression,
            found.action.start_workflow.workflow_type.name,
            found.state.paused,
            optional_time(found.info, "next_run_time"),
            optional_time(found.info, "last_run_time"),
            found.info.total_runs,
            found.info.skipped_runs,
            found.info.missed_runs,
        )

    async def pause(self, reason: str = "") -> None:
        request = pb.PauseScheduleRequest(
            reason=reason, identity=self._client.identity, **self._name
        )
        await self._client.call(methods.PAUSE_SCHEDULE, request)

    async def unpause(self) -> None:
        await self._client.call(methods.UNPAUSE_SCHEDULE, pb.UnpauseScheduleRequest(**self._name))

    async def backfill(
        self, start: datetime, end: datetime, *, overlap: Overlap = "buffer"
    ) -> None:
        """Fire for each of the schedule's times in a range, by default one run after another."""
        request = pb.BackfillScheduleRequest(
            start_time=_time(start),
            end_time=_time(end),
            overlap_policy=_overlap(overlap),
            backfill_id=self._client.env.new_id(),
            **self._name,
        )
        await self._client.call(methods.BACKFILL_SCHEDULE, request)

    async def delete(self) -> None:
        """The runs that it started go on."""
        await self._client.call(methods.DELETE_SCHEDULE, pb.DeleteScheduleRequest(**self._name))
