"""Process-wide hooks that act only while workflow code runs."""

import asyncio
import functools
import logging
import sys
from typing import Any

from tenuto.sdk import sites
from tenuto.sdk.loop import WorkflowLoop, refuse_here

_FORBIDDEN = {
    "socket.__new__": "open a socket",
    "socket.getaddrinfo": "use the network",
    "socket.connect": "use the network",
    "socket.sendto": "use the network",
    "_thread.start_new_thread": "start a thread",
    "_thread.start_joinable_thread": "start a thread",
    "subprocess.Popen": "start a process",
    "os.system": "start a process",
    "os.posix_spawn": "start a process",
    "os.fork": "start a process",
}
_EXCUSED = ("logging", "importlib", "_frozen_importlib", "bdb", "pydevd", "_pydevd_bundle")


def _audit(event: str, _: object) -> None:
    if (
        event in _FORBIDDEN
        and isinstance(asyncio._get_running_loop(), WorkflowLoop)
        and not sites.is_within(sys._getframe(1), *_EXCUSED)
    ):
        refuse_here(_FORBIDDEN[event])


class _QuietOnReplay:
    """Makes log records. Those of a replay get a level below that of any handler."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record, loop = self._make(*args, **kwargs), asyncio._get_running_loop()
        if type(loop) is WorkflowLoop and loop.host.replaying:
            record.levelno = -1
        return record


@functools.cache
def _install_once() -> None:
    sys.addaudithook(_audit)


def install() -> None:
    _install_once()
    if not isinstance(logging.getLogRecordFactory(), _QuietOnReplay):
        logging.setLogRecordFactory(_QuietOnReplay())
