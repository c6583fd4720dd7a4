"""Builds searches, and reads what they find."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tenuto.cli.session import Session

if TYPE_CHECKING:
    from tenuto.wire import pb

OPEN, CLOSED = "CloseTime = missing", "CloseTime != missing"

_ORDER = re.compile(r"\border\s+by\s+[\w`-]+(\s+(asc|desc))?\s*$", re.IGNORECASE)


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def narrowed(query: str, conditions: list[str]) -> str:
    """The query with further conditions, in its own order."""
    if not conditions:
        return query
    order = match.group() if (match := _ORDER.search(query)) else ""
    own = query.removesuffix(order).strip()
    return " AND ".join([f"({own})"] * bool(own) + conditions) + f" {order}".rstrip()


def count(session: Session, query: str) -> int:
    from tenuto.wire import methods, pb

    request = pb.CountWorkflowExecutionsRequest(domain=session.domain, query=query)
    return session.call(methods.COUNT, request).count


def runs(session: Session, query: str) -> Iterator[pb.WorkflowExecutionInfo]:
    from tenuto.wire import methods, pb

    request = pb.ListWorkflowExecutionsRequest(domain=session.domain, query=query)
    for page in session.pages(methods.LIST, request):
        yield from page.executions


def workflow_ids(session: Session, query: str | None) -> set[str]:
    found = runs(session, query) if query else ()
    return {run.workflow_execution.workflow_id for run in found}
