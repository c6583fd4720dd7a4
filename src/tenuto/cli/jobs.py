"""Starts, follows and stops the server's own workflows."""

import time
from typing import TYPE_CHECKING, Any

from tenuto.cli import terminal
from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.sdk.kept import Job, Kept
    from tenuto.sdk.starting import StartOptions

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


def kept(session: Session, domain: str) -> Kept:
    from tenuto.env import Env
    from tenuto.sdk.kept import Kept

    return Kept(session.send, Env(), domain)


def start(
    session: Session,
    domain: str,
    workflow_type: str,
    task_list: str,
    arguments: list[Any],
    prefix: str = "",
    options: StartOptions | None = None,
) -> str:
    """Gives its workflow id."""
    from tenuto.env import Env
    from tenuto.sdk import payloads, starting
    from tenuto.wire import methods

    settings = starting.Settings().changed(options or {})
    request = starting.request(workflow_type, settings, task_list)
    request.domain, request.identity = domain, session.identity
    request.request_id = Env().new_id()
    request.workflow_id = prefix + request.request_id
    request.input.data = b" ".join(map(payloads.encode, arguments))
    session.call(methods.START, request)
    return request.workflow_id


def wait(session: Session, domain: str, workflow_id: str, label: str) -> Job:
    """Until it closes, also through a restart of the server."""
    from tenuto.wire.errors import ApiError

    reader, pause = kept(session, domain), _FIRST_PAUSE
    with terminal.progress(label):
        while True:
            try:
                if (job := session.finish(reader.job(workflow_id))).info.close_status:
                    return job
            except ApiError as error:
                if not error.retryable:
                    raise
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


def stop(session: Session, domain: str, workflow_id: str, reason: str) -> None:
    from tenuto.wire import methods, pb

    request = pb.TerminateWorkflowExecutionRequest(
        domain=domain,
        workflow_execution=pb.WorkflowExecution(workflow_id=workflow_id),
        reason=reason,
        identity=session.identity,
    )
    session.call(methods.TERMINATE, request)
