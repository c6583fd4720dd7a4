"""Processes that a command starts with `multiprocessing`, and that never outlive it."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess


def follow_parent() -> None:
    """In a child: get SIGTERM when the parent ends, even if that is killed."""
    import multiprocessing

    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    if sys.platform != "win32":
        os.setpgid(0, 0)  # Ctrl-C reaches the parent alone, which passes it on once.
    threading.Thread(target=follow, daemon=True).start()


def stop(children: Sequence[BaseProcess]) -> None:
    """Wait for them to stop cleanly, unless this is interrupted."""
    try:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
    finally:
        for child in children:
            child.kill()
