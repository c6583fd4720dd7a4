"""What a handler knows about the call that it serves."""

from tenuto.core import checks
from tenuto.core.domains import Domain
from tenuto.core.tokens import TaskToken
from tenuto.engine.engine import Engine
from tenuto.engine.runs import Target
from tenuto.wire import pb
from tenuto.wire.service import Caller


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
