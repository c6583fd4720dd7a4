"""What a handler knows about the call that it serves."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenuto.core import checks
from tenuto.core.domains import Domain
from tenuto.core.tokens import TaskToken
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.store.protocol import shard_of
from tenuto.wire import pb
from tenuto.wire.methods import Method
from tenuto.wire.service import Caller

Q = TypeVar("Q")
R = TypeVar("R")


class Call:
    __slots__ = ("caller", "domain", "engine", "timeout", "token")

    # The route's locator sets these, for calls that name a domain or a task.
    domain: Domain
    token: TaskToken

    def __init__(self, engine: Engine, caller: Caller, timeout: int) -> None:
        self.engine = engine
        self.caller = caller
        self.timeout = timeout

    def run(self, execution: pb.WorkflowExecution, request_key: str = "") -> Target:
        checks.execution(execution)
        return Target(self.domain, execution.workflow_id, execution.run_id.lower(), request_key)

    def task(self) -> Target:
        return Target(self.domain, self.token.workflow_id, self.token.run_id)

    def at_owner(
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
