"""Stops workflow code that never yields, which would otherwise hang its whole worker.

A thread counts how often it sees the same stint. It counts ticks instead of reading a clock, so a
process that was suspended is not blamed for that.
"""

import ctypes
import logging
import sys
import threading
from datetime import timedelta

from tenuto.sdk import sites

log = logging.getLogger(__name__)

_TICKS = 10
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle")

_stints: dict[int, Stint] = {}  # By thread.


class Stuck(BaseException):
    """Raised inside the code, from the watchdog's thread."""


class Stint:
    """Workflow code has the current thread, from now until `end`."""

    __slots__ = ("_outer", "_thread", "overdue", "site")

    def __init__(self) -> None:
        self.overdue = self.site = ""
        self._thread = threading.get_ident()
        self._outer = _stints.get(self._thread)
        _stints[self._thread] = self

    def error(self, waits_at: str) -> RuntimeError:
        site = self.site or waits_at or "one of its waits"
        return RuntimeError(
            f"{self.overdue} for anything durable, and is at {site}. Move slow work to an activity."
        )

    def end(self) -> None:
        if _stints.get(self._thread) is not self:
            return
        if self._outer:
            _stints[self._thread] = self._outer
        else:
            del _stints[self._thread]
        if self.overdue:
            _interrupt(ctypes.c_ulong(self._thread), None)  # Takes back one that is on its way.


_interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc


class Watchdog:
    """Watches the thread that makes it, until `stop`."""

    def __init__(self, patience: timedelta) -> None:
        self._seconds = patience.total_seconds()
        self._watched = threading.get_ident()
        self._stopped = threading.Event()
        self.stop = self._stopped.set
        threading.Thread(target=self._watch, name="tenuto-watchdog", daemon=True).start()

    def _watch(self) -> None:
        last, ticks = None, 0
        thread, stuck = ctypes.c_ulong(self._watched), ctypes.py_object(Stuck)
        while not self._stopped.wait(self._seconds / _TICKS):
            stint = _stints.get(self._watched)
            last, ticks = stint, ticks + 1 if stint is last else 0
            if stint is None or ticks < _TICKS:
                continue
            frame = sys._current_frames().get(self._watched)
            if sites.is_within(frame, *_DEBUGGERS):
                ticks = 0
                continue
            if not stint.overdue:  # Code that yields to its loop stops by this alone.
                stint.site = sites.here(frame)
                stint.overdue = f"Workflow code ran for {self._seconds:g} s without waiting"
                log.error("%s", stint.error(""))  # Now, as a call into C cannot be interrupted.
                continue
            ticks = 0
            # Threads switch only at calls and loops, and there is none between test and call.
            if self._watched in _stints and _stints[self._watched] is stint:
                _interrupt(thread, stuck)
