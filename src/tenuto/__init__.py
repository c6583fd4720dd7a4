"""Tenuto: long-running business logic as ordinary async Python, which survives any crash."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenuto.connection import connect
    from tenuto.sdk.activities import Activity, activity
    from tenuto.sdk.client import AlreadyStarted, Client, Handle
    from tenuto.sdk.failures import ActivityError, Failure, WorkflowError
    from tenuto.sdk.payloads import PayloadError
    from tenuto.sdk.retry import Retry
    from tenuto.sdk.worker import Worker
    from tenuto.sdk.workflows import Query, Signal, Workflow, query, signal, workflow
    from tenuto.store.protocol import StoreError
    from tenuto.wire.errors import (
        AlreadyCompleted,
        ApiError,
        BadRequest,
        DeadlineExceeded,
        NotFound,
        QueryFailed,
        Unavailable,
    )

__all__ = [
    "Activity",
    "ActivityError",
    "AlreadyCompleted",
    "AlreadyStarted",
    "ApiError",
    "BadRequest",
    "Client",
    "DeadlineExceeded",
    "Failure",
    "Handle",
    "NotFound",
    "PayloadError",
    "Query",
    "QueryFailed",
    "Retry",
    "Signal",
    "StoreError",
    "Unavailable",
    "Worker",
    "Workflow",
    "WorkflowError",
    "activity",
    "connect",
    "query",
    "signal",
    "workflow",
]

# The names load on first use, so that `tenuto --help` does not wait for protobuf.
_MODULES = {
    "connection": ("connect",),
    "sdk.activities": ("Activity", "activity"),
    "sdk.client": ("AlreadyStarted", "Client", "Handle"),
    "sdk.failures": ("ActivityError", "Failure", "WorkflowError"),
    "sdk.payloads": ("PayloadError",),
    "sdk.retry": ("Retry",),
    "sdk.worker": ("Worker",),
    "sdk.workflows": ("Query", "Signal", "Workflow", "query", "signal", "workflow"),
    "store.protocol": ("StoreError",),
    "wire.errors": (
        "AlreadyCompleted",
        "ApiError",
        "BadRequest",
        "DeadlineExceeded",
        "NotFound",
        "QueryFailed",
        "Unavailable",
    ),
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
