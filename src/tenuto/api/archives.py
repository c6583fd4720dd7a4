"""A domain's archival settings, and the reads that turn to its archive for what the store lacks."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from tenuto.api import blobs, history, workflows
from tenuto.api.call import Call
from tenuto.archive import histories, payloads, records
from tenuto.archive.queries import Wanted
from tenuto.archive.shelves import DamagedArchive, Shelves
from tenuto.blobs import BlobError
from tenuto.core import builtin, checks, tokens
from tenuto.core.domains import Archive
from tenuto.core.events import CorruptHistory
from tenuto.core.tokens import PageToken
from tenuto.wire import limits, pb, reserved
from tenuto.wire.errors import BadRequest, Internal, NotFound, Unavailable
from tenuto.wire.messages import BlobChunk
from tenuto.wire.methods import Codec, codec
from tenuto.wire.values import page_size, recast

_PLACE: Codec[records.Place] = codec(records.Place)


def settle(shelves: Shelves, old: pb.Domain, record: pb.Domain) -> pb.Domain:
    """Check the URIs of a changed or new domain, and fill in the server's where one is needed."""
    for kind in Archive:
        before, asked = getattr(old, kind.uri_field), getattr(record, kind.uri_field)
        is_turned_on = kind.is_enabled(record) and not kind.is_enabled(old)
        uri = asked or before or (shelves.default() if is_turned_on else "")
        if uri != before and shelves.has(before):
            raise BadRequest(f"The domain's archive is at {before}, and that cannot change.")
        if is_turned_on or uri != before:
            if record.name in builtin.IDS:
                raise BadRequest(f"The server's own domain {record.name} has no archive.")
            shelves.check(uri)
        setattr(record, kind.uri_field, uri)
    return record


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except DamagedArchive as error:
        raise Internal(f"The archive cannot be read. {error}") from None
    except BlobError as error:
        raise Unavailable(f"The archive cannot be read. {error}") from None


async def _or_archived[T](
    call: Call,
    stored: Awaitable[T],
    execution: pb.WorkflowExecution,
    archived: Callable[[histories.Archived], Awaitable[T]],
) -> T:
    """A run that is deleted during a call seems to have lost its events."""
    try:
        return await stored
    except (NotFound, CorruptHistory) as error:
        if execution.run_id:
            checks.execution(execution)
            with _reading():
                shelf = call.engine.archives.shelf(call.domain, Archive.HISTORY)
                names = (execution.workflow_id, execution.run_id.lower())
                if shelf and (run := await histories.read(shelf, *names)):
                    return await archived(run)
        elif isinstance(error, NotFound):
            raise NotFound(f"{error} To look in its archive, give a run id.") from None
        raise


def get_history(
    call: Call, request: pb.GetWorkflowExecutionHistoryRequest
) -> Awaitable[pb.GetWorkflowExecutionHistoryResponse]:
    """Its page tokens are the same in the store and the archive, so a reader can cross over."""
    if not call.domain.record.history_archival_uri or request.skip_archival:
        return history.get(call, request)
    execution, token = request.workflow_execution, None
    if request.next_page_token:
        token = tokens.PAGE.decode(request.next_page_token, "page token")
        execution = recast(execution, pb.WorkflowExecution, run_id=token.run_id)

    async def page(run: histories.Archived) -> pb.GetWorkflowExecutionHistoryResponse:
        first_id, end_id = token.next_id if token else 1, run.end_id
        if request.history_event_filter_type == pb.EVENT_FILTER_TYPE_CLOSE_EVENT:
            first_id = end_id - 1
        if first_id > end_id:
            raise BadRequest("The page token points past the end of the history.")
        size = page_size(request.page_size, limits.PAGE_EVENTS)
        events = await run.events(first_id, size) if first_id < end_id else []
        later = PageToken(run.info.workflow_execution.run_id, first_id + len(events), end_id)
        return pb.GetWorkflowExecutionHistoryResponse(
            history=pb.History(events=events),
            next_page_token=tokens.PAGE.encode(later) if later.next_id < end_id else b"",
            archived=True,
        )

    return _or_archived(call, history.get(call, request), execution, page)


def describe(
    call: Call, request: pb.DescribeWorkflowExecutionRequest
) -> Awaitable[pb.DescribeWorkflowExecutionResponse]:
    stored = workflows.describe_run(call, request)
    if not call.domain.record.history_archival_uri:
        return stored
    return _or_archived(call, stored, request.workflow_execution, _described)


async def _described(run: histories.Archived) -> pb.DescribeWorkflowExecutionResponse:
    (first,) = await run.events(1, 1)
    run.info.partition_config[reserved.ARCHIVED] = "true"
    started = first.workflow_execution_started_event_attributes
    return pb.DescribeWorkflowExecutionResponse(
        execution_configuration=recast(started, pb.WorkflowExecutionConfiguration),
        workflow_execution_info=run.info,
    )


async def get_blob(call: Call, request: BlobChunk) -> bytes:
    try:
        return await blobs.get(call, request)
    except NotFound:
        with _reading():
            for kind in Archive:
                shelf = call.engine.archives.shelf(call.domain, kind)
                if shelf and (
                    chunk := await shelf.find(payloads.key(request.digest, request.index))
                ):
                    return chunk
        raise


async def list_runs(call: Call, request: Any) -> pb.ListArchivedWorkflowExecutionsResponse:
    engine, domain, token = call.engine, call.domain, request.next_page_token
    with _reading():
        if (shelf := engine.archives.shelf(domain, Archive.VISIBILITY)) is None:
            raise BadRequest(
                f"The domain {domain.name} has no archive to list. Give it one: "
                "tenuto domain update --visibility_archival_status enabled"
            )
        wanted = Wanted(request.query, domain.id, engine.domains.search_kinds)
        after = _PLACE.decode(token, "page token") if token else None
        limit = page_size(request.page_size, limits.PAGE_RUNS)
        found, later = await records.search(shelf, wanted, after, limit, engine.env)
    return pb.ListArchivedWorkflowExecutionsResponse(
        executions=found, next_page_token=_PLACE.encode(later) if later else b""
    )
