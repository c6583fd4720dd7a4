"""Each call's path and message types, shared by the server's routes and the clients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from google.protobuf.message import DecodeError, Message

from tenuto.env import SECOND
from tenuto.wire import attention, imports, lanes, messages, pb, replication, scans
from tenuto.wire.errors import BadRequest


@dataclass(frozen=True, slots=True)
class Codec[T]:
    encode: Callable[[T], bytes]
    parse: Callable[[bytes], T]

    def decode(self, data: bytes, what: str) -> T:
        try:
            return self.parse(data)
        except (DecodeError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadRequest(f"The {what} is malformed: {error}") from None


@dataclass(frozen=True, slots=True, eq=False)
class Method[Q, R]:
    path: str
    request: Codec[Q]
    response: Codec[R]


class Channel(Protocol):
    """Carries calls to a server, over the network or within this process."""

    async def call[Q, R](self, method: Method[Q, R], request: Q, timeout: int = 30 * SECOND) -> R:
        """Try once. Raises `ApiError`."""

    def on_reconnect(self, callback: Callable[[str], None]) -> Callable[[], None]:
        """Be told the id of a lost link once another replaces it. Returns the way to stop."""


def codec(kind: Any) -> Codec[Any]:
    if isinstance(kind, type) and issubclass(kind, Message):
        return Codec(kind.SerializeToString, kind.FromString)
    return Codec(msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(kind).decode)


def cadence[MQ: Message, MR: Message](request: type[MQ], response: type[MR]) -> Method[MQ, MR]:
    """The call of `uber.cadence.api.v1` that takes this request."""
    (service,) = request.DESCRIPTOR.file.services_by_name.values()
    name = request.DESCRIPTOR.name.removesuffix("Request")
    return Method(f"/{pb.PACKAGE}.{service.name}/{name}", codec(request), codec(response))


def _ours(name: str, request: Any, response: Any) -> Method[Any, Any]:
    return Method(f"/tenuto.v1.SDK/{name}", codec(request), codec(response))


LINK = "/tenuto.v1.SDK/Link"

EXECUTE: Method[pb.StartWorkflowExecutionRequest, messages.Outcome] = _ours(
    "Execute", pb.StartWorkflowExecutionRequest, messages.Outcome
)
POLL_DECISIONS: Method[messages.Poll, list[messages.DecisionTask]] = _ours(
    "PollDecisions", messages.Poll, list[messages.DecisionTask]
)
POLL_ACTIVITIES: Method[messages.Poll, list[messages.ActivityTask]] = _ours(
    "PollActivities", messages.Poll, list[messages.ActivityTask]
)
STOP_POLLING: Method[messages.StopPolling, messages.Empty] = _ours(
    "StopPolling", messages.StopPolling, messages.Empty
)
DECIDE: Method[pb.RespondDecisionTaskCompletedRequest, messages.DecisionTask | None] = _ours(
    "Decide", pb.RespondDecisionTaskCompletedRequest, messages.DecisionTask | None
)
CHECKPOINT: Method[messages.Checkpoint, bool] = _ours("Checkpoint", messages.Checkpoint, bool)
HOLD_DECISION: Method[bytes, bool] = _ours("HoldDecision", bytes, bool)
RENEW: Method[messages.Tokens, list[messages.Lease]] = _ours(
    "Renew", messages.Tokens, list[messages.Lease]
)
HAND_BACK: Method[messages.Tokens, messages.Empty] = _ours(
    "HandBack", messages.Tokens, messages.Empty
)
DECLINE: Method[messages.Decline, messages.Empty] = _ours(
    "Decline", messages.Decline, messages.Empty
)
DETACH: Method[messages.Tokens, messages.Empty] = _ours("Detach", messages.Tokens, messages.Empty)
UPDATE: Method[messages.Update, messages.UpdateOutcome | None] = _ours(
    "Update", messages.Update, messages.UpdateOutcome | None
)
RENEW_BLOB: Method[messages.BlobName, bool] = _ours("RenewBlob", messages.BlobName, bool)
PUT_BLOB: Method[messages.BlobChunk, messages.Empty] = _ours(
    "PutBlob", messages.BlobChunk, messages.Empty
)
SEAL_BLOB: Method[messages.BlobName, messages.Empty] = _ours(
    "SealBlob", messages.BlobName, messages.Empty
)
GET_BLOB: Method[messages.BlobChunk, bytes] = _ours("GetBlob", messages.BlobChunk, bytes)
RESUME: Method[messages.Resume, messages.Empty] = _ours("Resume", messages.Resume, messages.Empty)
SET_LANE: Method[lanes.SetLane, messages.Empty] = _ours("SetLane", lanes.SetLane, messages.Empty)
DESCRIBE_LANE: Method[lanes.AskLanes, lanes.LaneInfo] = _ours(
    "DescribeLane", lanes.AskLanes, lanes.LaneInfo
)
LIST_LANES: Method[lanes.AskLanes, list[lanes.LaneInfo]] = _ours(
    "ListLanes", lanes.AskLanes, list[lanes.LaneInfo]
)
PREVIEW_RESET: Method[pb.ResetWorkflowExecutionRequest, list[messages.Repeat]] = _ours(
    "PreviewReset", pb.ResetWorkflowExecutionRequest, list[messages.Repeat]
)
NODES: Method[messages.Empty, list[messages.NodeInfo]] = _ours(
    "Nodes", messages.Empty, list[messages.NodeInfo]
)
REPLICATION: Method[messages.Empty, replication.Replication] = _ours(
    "Replication", messages.Empty, replication.Replication
)
DEAD_LETTERS: Method[replication.AskDeadLetters, list[replication.DeadLetter]] = _ours(
    "DeadLetters", replication.AskDeadLetters, list[replication.DeadLetter]
)
SETTLE_DEAD_LETTER: Method[replication.SettleDeadLetter, messages.Empty] = _ours(
    "SettleDeadLetter", replication.SettleDeadLetter, messages.Empty
)
WHERE: Method[str, replication.Where] = _ours("Where", str, replication.Where)
PAUSE: Method[attention.Pause, messages.Empty] = _ours("Pause", attention.Pause, messages.Empty)
ATTENTION: Method[attention.AskAttention, attention.Attention] = _ours(
    "Attention", attention.AskAttention, attention.Attention
)
SCAN_PAGE: Method[scans.AskPage, scans.Page] = _ours("ScanPage", scans.AskPage, scans.Page)
EXAMINE: Method[scans.Examine, list[scans.Finding]] = _ours(
    "Examine", scans.Examine, list[scans.Finding]
)
IMPORT_DOMAIN: Method[imports.ImportDomain, list[str]] = _ours(
    "ImportDomain", imports.ImportDomain, list[str]
)
IMPORT_RUN: Method[imports.Piece, imports.Copy] = _ours("ImportRun", imports.Piece, imports.Copy)
IMPORTED_RUN: Method[imports.AskCopy, imports.Copy] = _ours(
    "ImportedRun", imports.AskCopy, imports.Copy
)

# The Cadence calls that the SDK, the CLI and the web UI make. The route table has them all.
START = cadence(pb.StartWorkflowExecutionRequest, pb.StartWorkflowExecutionResponse)
SIGNAL = cadence(pb.SignalWorkflowExecutionRequest, pb.SignalWorkflowExecutionResponse)
SIGNAL_WITH_START = cadence(
    pb.SignalWithStartWorkflowExecutionRequest, pb.SignalWithStartWorkflowExecutionResponse
)
CANCEL = cadence(
    pb.RequestCancelWorkflowExecutionRequest, pb.RequestCancelWorkflowExecutionResponse
)
TERMINATE = cadence(pb.TerminateWorkflowExecutionRequest, pb.TerminateWorkflowExecutionResponse)
HISTORY = cadence(pb.GetWorkflowExecutionHistoryRequest, pb.GetWorkflowExecutionHistoryResponse)
RESET = cadence(pb.ResetWorkflowExecutionRequest, pb.ResetWorkflowExecutionResponse)
LIST = cadence(pb.ListWorkflowExecutionsRequest, pb.ListWorkflowExecutionsResponse)
LIST_OPEN = cadence(pb.ListOpenWorkflowExecutionsRequest, pb.ListOpenWorkflowExecutionsResponse)
LIST_CLOSED = cadence(
    pb.ListClosedWorkflowExecutionsRequest, pb.ListClosedWorkflowExecutionsResponse
)
COUNT = cadence(pb.CountWorkflowExecutionsRequest, pb.CountWorkflowExecutionsResponse)
DESCRIBE = cadence(pb.DescribeWorkflowExecutionRequest, pb.DescribeWorkflowExecutionResponse)
HEARTBEAT = cadence(pb.RecordActivityTaskHeartbeatRequest, pb.RecordActivityTaskHeartbeatResponse)
CREATE_SCHEDULE = cadence(pb.CreateScheduleRequest, pb.CreateScheduleResponse)
UPDATE_SCHEDULE = cadence(pb.UpdateScheduleRequest, pb.UpdateScheduleResponse)
DESCRIBE_SCHEDULE = cadence(pb.DescribeScheduleRequest, pb.DescribeScheduleResponse)
DELETE_SCHEDULE = cadence(pb.DeleteScheduleRequest, pb.DeleteScheduleResponse)
PAUSE_SCHEDULE = cadence(pb.PauseScheduleRequest, pb.PauseScheduleResponse)
UNPAUSE_SCHEDULE = cadence(pb.UnpauseScheduleRequest, pb.UnpauseScheduleResponse)
BACKFILL_SCHEDULE = cadence(pb.BackfillScheduleRequest, pb.BackfillScheduleResponse)
LIST_SCHEDULES = cadence(pb.ListSchedulesRequest, pb.ListSchedulesResponse)
UPDATE_DOMAIN = cadence(pb.UpdateDomainRequest, pb.UpdateDomainResponse)
QUERY = cadence(pb.QueryWorkflowRequest, pb.QueryWorkflowResponse)
ANSWER_QUERY = cadence(pb.RespondQueryTaskCompletedRequest, pb.RespondQueryTaskCompletedResponse)
FAIL_DECISION = cadence(pb.RespondDecisionTaskFailedRequest, pb.RespondDecisionTaskFailedResponse)
COMPLETE_ACTIVITY = cadence(
    pb.RespondActivityTaskCompletedRequest, pb.RespondActivityTaskCompletedResponse
)
FAIL_ACTIVITY = cadence(pb.RespondActivityTaskFailedRequest, pb.RespondActivityTaskFailedResponse)
CANCEL_ACTIVITY = cadence(
    pb.RespondActivityTaskCanceledRequest, pb.RespondActivityTaskCanceledResponse
)
REGISTER_DOMAIN = cadence(pb.RegisterDomainRequest, pb.RegisterDomainResponse)
DESCRIBE_DOMAIN = cadence(pb.DescribeDomainRequest, pb.DescribeDomainResponse)
LIST_DOMAINS = cadence(pb.ListDomainsRequest, pb.ListDomainsResponse)
RESTART = cadence(pb.RestartWorkflowExecutionRequest, pb.RestartWorkflowExecutionResponse)
REFRESH_TASKS = cadence(pb.RefreshWorkflowTasksRequest, pb.RefreshWorkflowTasksResponse)
DIAGNOSE = cadence(pb.DiagnoseWorkflowExecutionRequest, pb.DiagnoseWorkflowExecutionResponse)
SCAN = cadence(pb.ScanWorkflowExecutionsRequest, pb.ScanWorkflowExecutionsResponse)
LIST_ARCHIVED = cadence(
    pb.ListArchivedWorkflowExecutionsRequest, pb.ListArchivedWorkflowExecutionsResponse
)
SEARCH_ATTRIBUTES = cadence(pb.GetSearchAttributesRequest, pb.GetSearchAttributesResponse)
HEALTH = cadence(pb.HealthRequest, pb.HealthResponse)
CLUSTER_INFO = cadence(pb.GetClusterInfoRequest, pb.GetClusterInfoResponse)
DESCRIBE_TASK_LIST = cadence(pb.DescribeTaskListRequest, pb.DescribeTaskListResponse)
TASK_LISTS = cadence(pb.GetTaskListsByDomainRequest, pb.GetTaskListsByDomainResponse)
TASK_LIST_PARTITIONS = cadence(pb.ListTaskListPartitionsRequest, pb.ListTaskListPartitionsResponse)
COMPLETE_ACTIVITY_BY_ID = cadence(
    pb.RespondActivityTaskCompletedByIDRequest, pb.RespondActivityTaskCompletedByIDResponse
)
FAIL_ACTIVITY_BY_ID = cadence(
    pb.RespondActivityTaskFailedByIDRequest, pb.RespondActivityTaskFailedByIDResponse
)
DEPRECATE_DOMAIN = cadence(pb.DeprecateDomainRequest, pb.DeprecateDomainResponse)
DELETE_DOMAIN = cadence(pb.DeleteDomainRequest, pb.DeleteDomainResponse)
FAILOVER_DOMAIN = cadence(pb.FailoverDomainRequest, pb.FailoverDomainResponse)
FAILOVER_HISTORY = cadence(pb.ListFailoverHistoryRequest, pb.ListFailoverHistoryResponse)
