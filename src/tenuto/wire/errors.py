"""The API's errors. Cadence clients tell them apart by gRPC code and first detail together."""

from enum import IntEnum
from typing import ClassVar

from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from tenuto.wire import pb


class Code(IntEnum):
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14


def _url(detail: type[Message]) -> str:
    return f"type.googleapis.com/{pb.PACKAGE}.{detail.DESCRIPTOR.name}"


class ApiError(Exception):
    """A call that the server refused or could not serve."""

    code: ClassVar[Code] = Code.INTERNAL
    detail_type: ClassVar[type[Message] | None] = None
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, detail: Message | None = None) -> None:
        super().__init__(message)
        self.detail = detail or (self.detail_type() if self.detail_type else None)

    def status(self) -> Status:
        # Messages quote names from the request, and a trailer has to stay small.
        status = Status(code=self.code, message=str(self)[:1000])
        if self.detail is not None:
            status.details.add(
                type_url=_url(type(self.detail)), value=self.detail.SerializeToString()
            )
        return status


class BadRequest(ApiError):
    code = Code.INVALID_ARGUMENT


class QueryFailed(ApiError):
    """The workflow's handler refused or failed the query, or the run cannot answer yet."""

    code = Code.INVALID_ARGUMENT
    detail_type = pb.QueryFailedError


class NotFound(ApiError):
    """No such domain, workflow, run or task."""

    code = Code.NOT_FOUND
    detail_type: ClassVar[type[Message]] = pb.EntityNotExistsError


class AlreadyCompleted(NotFound):
    detail_type = pb.WorkflowExecutionAlreadyCompletedError

    MESSAGE = "Workflow execution already completed."  # Java searches for these words.


class WorkflowExists(ApiError):
    code = Code.ALREADY_EXISTS
    detail_type = pb.WorkflowExecutionAlreadyStartedError
    detail: pb.WorkflowExecutionAlreadyStartedError


class DomainExists(ApiError):
    code = Code.ALREADY_EXISTS
    detail_type = pb.DomainAlreadyExistsError


class CancelAlreadyRequested(ApiError):
    code = Code.ALREADY_EXISTS
    detail_type = pb.CancellationAlreadyRequestedError


class AccessDenied(ApiError):
    """The call's token is missing or not valid, or does not allow it. It has had no effect."""

    code = Code.PERMISSION_DENIED

    MESSAGE = "Request unauthorized."  # All that Cadence says.

    def __init__(self, message: str) -> None:
        is_whole = message.startswith(self.MESSAGE)
        super().__init__(message if is_whole else f"{self.MESSAGE} {message}")


class BadToken(AccessDenied):
    """The server does not know who calls. Only HTTP's status tells it from `AccessDenied`."""


class LimitExceeded(ApiError):
    code = Code.RESOURCE_EXHAUSTED
    detail_type = pb.LimitExceededError


class ServiceBusy(ApiError):
    code = Code.RESOURCE_EXHAUSTED
    detail_type = pb.ServiceBusyError
    retryable = True


class TooLarge(ApiError):
    """A message above the transport's limit, with the code that gRPC gives it."""

    code = Code.RESOURCE_EXHAUSTED


class CloseRefused(ApiError):
    """Over a link: the run has unseen events, and the decision is still in flight."""

    code = Code.ABORTED


class DecisionRejected(ApiError):
    """Over a link: the decision task has failed, because one of its decisions is not valid."""

    code = Code.FAILED_PRECONDITION


class DomainNotActive(ApiError):
    """Another cluster has to serve the call. It has had no effect here."""

    code = Code.FAILED_PRECONDITION
    detail_type = pb.DomainNotActiveError
    detail: pb.DomainNotActiveError


class Unimplemented(ApiError):
    code = Code.UNIMPLEMENTED


class Internal(ApiError):
    code = Code.INTERNAL


class Unavailable(ApiError):
    """The server or its store is out of reach. The call may or may not have taken effect."""

    code = Code.UNAVAILABLE
    retryable = True


class Unreachable(Unavailable):
    """There was no connection, so the call was never sent."""


class Moved(Unavailable):
    """Between nodes: this one does not have the shard, and the call has had no effect."""

    code = Code.OUT_OF_RANGE


class DeadlineExceeded(ApiError):
    code = Code.DEADLINE_EXCEEDED
    retryable = True


def busy(what: str) -> ServiceBusy:
    return ServiceBusy(f"The server has too {what}. Send the request again in a moment.")


def not_active(domain: str, here: str, active: str) -> DomainNotActive:
    """In Cadence's words, which its tools show as they are."""
    return DomainNotActive(
        f"Domain: {domain} is active in cluster: {active}, "
        f"while current cluster {here} is a standby cluster."
        if active != here
        else f"Domain: {domain} is failing over to cluster {here}, which is not yet active.",
        pb.DomainNotActiveError(domain=domain, current_cluster=here, active_cluster=active),
    )


def client_closed() -> BadRequest:
    return BadRequest("This client is closed: its `async with` block has ended.")


def from_status(status: Status) -> ApiError:
    """The error that `ApiError.status` described."""
    kinds: list[type[ApiError]] = [*ApiError.__subclasses__(), AlreadyCompleted, Moved]
    for kind in kinds:
        if kind.code != status.code or bool(status.details) != bool(kind.detail_type):
            continue
        if kind.detail_type is None:
            return kind(status.message)
        if status.details[0].type_url == _url(kind.detail_type):
            return kind(status.message, kind.detail_type.FromString(status.details[0].value))
    return ApiError(status.message)
