"""What a handler knows about the call that it serves."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from tenuto.core import checks, leases
from tenuto.core.domains import Domain
from tenuto.core.rights import Rights
from tenuto.core.starts import SCHEDULE_PREFIX
from tenuto.core.tokens import TaskToken
from tenuto.core.tuning import Limits
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.replication.replicator import Replicator
from tenuto.store.protocol import shard_of
from tenuto.wire import pb
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller


class Call:
    __slots__ = ("caller", "domain", "engine", "rights", "timeout", "token")

    # The route's locator sets these, for calls that name a domain or a task.
    domain: Domain
    token: TaskToken

    def __init__(self, engine: Engine, caller: Caller, timeout: int) -> None:
        self.engine = engine
        self.caller = caller
        self.timeout = timeout
        self.rights: Rights | None = None  # Of its token, where one is needed.

    @property
    def limits(self) -> Limits:
        return self.engine.domains.tuning.of(self.domain.id, self.domain.name)

    @property
    def replicator(self) -> Replicator:
        """Only where there are other clusters."""
        return cast(Replicator, self.engine.replicas)

    async def strands_session(self, token: TaskToken) -> bool:
        """Whether renewing a task in another cluster would keep a session that gets no work."""
        if self.caller.can_move or self.engine.group.forwarding == "everything":
            return False
        domain = self.engine.domains.with_id(token.domain_id)
        target = Target(domain, token.workflow_id, token.run_id)
        return await self.engine.afar.update(target, leases.is_session, token)

    def run(self, execution: pb.WorkflowExecution, request_key: str = "") -> Target:
        checks.execution(execution)
        return Target(self.domain, execution.workflow_id, execution.run_id.lower(), request_key)

    def task(self) -> Target:
        return Target(self.domain, self.token.workflow_id, self.token.run_id)

    def at_owner[R, Q](
        self,
        workflow_id: str,
        here: Callable[[int], Awaitable[R]],
        method: Method[Q, R],
        request: Q,
    ) -> Awaitable[R]:
        """Call `here` with the time that is left, or `method` on the node that has the id."""
        peers, timeout = self.engine.peers, self.timeout
        if peers is None:
            return here(timeout)
        shard = shard_of(self.domain.id, workflow_id, self.engine.store.shards)
        return peers.at_owner(shard, here, method, request, timeout, self.caller)


def subject_of(request: Any) -> Any:
    """The part of a request that names its workflow, if any does."""
    if type(request) is not pb.StartWorkflowExecutionRequest:
        for part in ("request", "start_request", "workflow_execution"):
            request = getattr(request, part, request)
    return request


def workflow_id_of(call: Call, request: Any) -> str:
    """The one whose node must serve the call. Empty if any node can."""
    if hasattr(call, "token"):
        return call.token.workflow_id
    if hasattr(request, "schedule_id"):
        return SCHEDULE_PREFIX + str(request.schedule_id)
    return str(getattr(subject_of(request), "workflow_id", ""))
