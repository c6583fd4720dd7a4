"""What the pages of one run share."""

from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from tenuto.views import runs
from tenuto.web import addresses
from tenuto.web.digests import Digest
from tenuto.web.visit import Visit
from tenuto.wire import methods, pb, reserved
from tenuto.wire.errors import BadRequest


@dataclass(frozen=True)
class Run:
    visit: Visit
    described: pb.DescribeWorkflowExecutionResponse

    @classmethod
    async def of(cls, visit: Visit, *, current: bool = False) -> Run:
        """The one in the address, or else the current run of its workflow id."""
        execution = pb.WorkflowExecution(
            workflow_id=visit.names["workflow"], run_id="" if current else visit.names["run"]
        )
        request = pb.DescribeWorkflowExecutionRequest(
            domain=visit.domain, workflow_execution=execution
        )
        return cls(visit, await visit.call(methods.DESCRIBE, request))

    @property
    def info(self) -> pb.WorkflowExecutionInfo:
        return self.described.workflow_execution_info

    @property
    def id(self) -> str:
        return self.info.workflow_execution.run_id

    @property
    def workflow_id(self) -> str:
        return self.info.workflow_execution.workflow_id

    @property
    def is_open(self) -> bool:
        return not self.info.close_status

    @property
    def is_archived(self) -> bool:
        """Whether only the archive has it."""
        return reserved.ARCHIVED in self.info.partition_config

    @property
    def status(self) -> str:
        return runs.status(self.info)

    @property
    def target(self) -> dict[str, Any]:
        """The fields that name it in a request."""
        return {"domain": self.visit.domain, "workflow_execution": self.info.workflow_execution}

    def link(self, *names: object, **query: object) -> str:
        return self.sibling(self.id, *names, **query)

    def sibling(self, run_id: str, *names: object, **query: object) -> str:
        return addresses.link(self.visit.domain, "runs", self.workflow_id, run_id, *names, **query)

    def event_link(self, event_id: int) -> str:
        return f"{self.link('history', at=event_id)}#event-{event_id}"

    async def check_current(self) -> None:
        """A form that replaces the current run must not replace one that its user has not seen."""
        if (await Run.of(self.visit, current=True)).id != self.visit.arg("current"):
            raise BadRequest(
                "A newer run has started since this form was opened. Look at it first."
            )

    async def digest(self) -> Digest:
        return await self.visit.site.digests.of(self.visit.channel, self.visit.domain, self.info)

    async def event(self, event_id: int) -> pb.HistoryEvent:
        return (await (await self.digest()).read(self.visit.channel, [event_id]))[0]

    def page(self, template: str, code: int = 200, /, **values: Any) -> Response:
        return self.visit.page(template, code, run=self, info=self.info, **values)
