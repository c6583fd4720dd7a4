"""Tenuto: long-running business logic as ordinary async Python, which survives any crash."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenuto.blobs import BlobError, BlobStore
    from tenuto.blocking import SyncClient, SyncHandle, connect_sync
    from tenuto.connection import connect
    from tenuto.sdk.activities import Activity, activity
    from tenuto.sdk.client import AlreadyStarted, Client
    from tenuto.sdk.codec import Payloads
    from tenuto.sdk.context import CompleteLater, current_activity
    from tenuto.sdk.failures import (
        ActivityError,
        Discarded,
        Failure,
        SessionError,
        UpdateError,
        WorkflowError,
    )
    from tenuto.sdk.handle import Handle
    from tenuto.sdk.handlers import Query, Signal, Update, query, signal, update
    from tenuto.sdk.inside import (
        continue_as_new,
        current_run,
        drain,
        external,
        now,
        random,
        set_search_attributes,
        should_continue_as_new,
        side_effect,
        start_child,
        uuid4,
        version,
        wait_until,
    )
    from tenuto.sdk.interceptors import Step
    from tenuto.sdk.lanes import Lane
    from tenuto.sdk.metrics import WorkerMetrics
    from tenuto.sdk.payloads import PayloadError
    from tenuto.sdk.peers import ChildHandle, ExternalHandle
    from tenuto.sdk.retry import Retry
    from tenuto.sdk.schedules import Cron
    from tenuto.sdk.sessions import session
    from tenuto.sdk.worker import Worker
    from tenuto.sdk.workflows import Workflow, workflow
    from tenuto.store.protocol import StoreError
    from tenuto.wire.errors import (
        AccessDenied,
        AlreadyCompleted,
        ApiError,
        BadRequest,
        DeadlineExceeded,
        DomainNotActive,
        NotFound,
        QueryFailed,
        ServiceBusy,
        Unavailable,
    )
    from tenuto.wire.tls import Tls

__all__ = [
    "AccessDenied",
    "Activity",
    "ActivityError",
    "AlreadyCompleted",
    "AlreadyStarted",
    "ApiError",
    "BadRequest",
    "BlobError",
    "BlobStore",
    "ChildHandle",
    "Client",
    "CompleteLater",
    "Cron",
    "DeadlineExceeded",
    "Discarded",
    "DomainNotActive",
    "ExternalHandle",
    "Failure",
    "Handle",
    "Lane",
    "NotFound",
    "PayloadError",
    "Payloads",
    "Query",
    "QueryFailed",
    "Retry",
    "ServiceBusy",
    "SessionError",
    "Signal",
    "Step",
    "StoreError",
    "SyncClient",
    "SyncHandle",
    "Tls",
    "Unavailable",
    "Update",
    "UpdateError",
    "Worker",
    "WorkerMetrics",
    "Workflow",
    "WorkflowError",
    "activity",
    "connect",
    "connect_sync",
    "continue_as_new",
    "current_activity",
    "current_run",
    "drain",
    "external",
    "now",
    "query",
    "random",
    "session",
    "set_search_attributes",
    "should_continue_as_new",
    "side_effect",
    "signal",
    "start_child",
    "update",
    "uuid4",
    "version",
    "wait_until",
    "workflow",
]

# The names load on first use, so that `tenuto --help` does not wait for protobuf.
_MODULES = {
    "blobs": ("BlobError", "BlobStore"),
    "blocking": ("SyncClient", "SyncHandle", "connect_sync"),
    "connection": ("connect",),
    "sdk.activities": ("Activity", "activity"),
    "sdk.client": ("AlreadyStarted", "Client"),
    "sdk.codec": ("Payloads",),
    "sdk.context": ("CompleteLater", "current_activity"),
    "sdk.lanes": ("Lane",),
    "sdk.failures": (
        "ActivityError",
        "Discarded",
        "Failure",
        "SessionError",
        "UpdateError",
        "WorkflowError",
    ),
    "sdk.handle": ("Handle",),
    "sdk.handlers": ("Query", "Signal", "Update", "query", "signal", "update"),
    "sdk.inside": (
        "continue_as_new",
        "current_run",
        "drain",
        "external",
        "now",
        "random",
        "set_search_attributes",
        "should_continue_as_new",
        "side_effect",
        "start_child",
        "uuid4",
        "version",
        "wait_until",
    ),
    "sdk.interceptors": ("Step",),
    "sdk.metrics": ("WorkerMetrics",),
    "sdk.payloads": ("PayloadError",),
    "sdk.peers": ("ChildHandle", "ExternalHandle"),
    "sdk.retry": ("Retry",),
    "sdk.schedules": ("Cron",),
    "sdk.sessions": ("session",),
    "sdk.worker": ("Worker",),
    "sdk.workflows": ("Workflow", "workflow"),
    "store.protocol": ("StoreError",),
    "wire.errors": (
        "AccessDenied",
        "AlreadyCompleted",
        "ApiError",
        "BadRequest",
        "DeadlineExceeded",
        "DomainNotActive",
        "NotFound",
        "QueryFailed",
        "ServiceBusy",
        "Unavailable",
    ),
    "wire.tls": ("Tls",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                value = getattr(importlib.import_module(f"tenuto.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'tenuto' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
