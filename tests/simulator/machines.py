"""Virtual time, and processes that can be killed between any two callbacks."""

import asyncio
import collections
import hashlib
import heapq
import itertools
import random

from support.clock import EPOCH, Alarm
from tenuto.env import Env


class Violation(AssertionError):
    pass


class Universe:
    def __init__(self, seed):
        self.pick = random.Random(seed)
        self.time = 0
        self.violations = []
        self.is_verbose = False
        self.runnable = []
        self._alarms = []
        self._order = itertools.count()
        self._trace = hashlib.sha256()

    def note(self, *what):
        """Whatever is noted goes into the digest, by which two runs of a seed are compared."""
        self._trace.update(repr((self.time, what)).encode())
        if self.is_verbose:
            print(f"{self.time / 1e6:11.6f}", *what)

    def digest(self):
        return self._trace.hexdigest()

    def expect(self, holds, otherwise):
        if not holds:
            self.violations.append(otherwise)

    def later(self, delay, callback):
        alarm = Alarm(callback)
        heapq.heappush(self._alarms, (self.time + max(delay, 0), next(self._order), alarm))
        return alarm

    def run(self, is_done, until):
        """Says whether it got done in time."""
        runnable, alarms = self.runnable, self._alarms
        while not is_done():
            if self.violations:
                raise Violation(self.violations[0])
            if runnable:
                runnable.pop(self.pick.randrange(len(runnable))).take_turn()
                self.time += 10
            elif not alarms or alarms[0][0] > until:
                return False
            else:
                self.time = max(self.time, alarms[0][0])
            while alarms and alarms[0][0] <= self.time:
                if callback := heapq.heappop(alarms)[2].callback:
                    callback()
            if self.time > until:
                return False
        return True


class Process(asyncio.AbstractEventLoop):
    """It is its own event loop, clock and thread pool."""

    def __init__(self, universe, name, main):
        self.universe, self.name = universe, name
        self.env = Env(_Clock(self), random.Random(universe.pick.getrandbits(64)), self)
        self.skew = 0
        self.is_alive = True
        self.is_paused = False
        self.fuse = None  # How many more callbacks it gets to run.
        self.on_death = []
        self._ready = collections.deque()
        self._is_queued = False
        self.main = self.create_task(main(self))

    def take_turn(self):
        self._is_queued = False
        if self.is_paused:
            return
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(self._ready)):
                if self.fuse is not None:
                    if not self.fuse:
                        break
                    self.fuse -= 1
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
        if self.fuse == 0:
            self.kill()
        elif self._ready:
            self._enqueue()

    def pause(self, span):
        def resume():
            self.is_paused = False
            self._enqueue()

        self.is_paused = True
        self.universe.later(span, resume)

    def kill(self):
        """It is cut off first, so that nothing of its unwinding reaches anyone."""
        if not self.is_alive:
            return
        self.is_alive, self.is_paused, self.fuse = False, False, None
        if self._is_queued:
            self.universe.runnable.remove(self)
        for callback in self.on_death:
            callback()
        state = self.universe.pick.getstate()  # Tasks unwind in the order of a set.
        for _ in range(200):
            if not (tasks := asyncio.all_tasks(self)):
                break
            for task in tasks:
                task.cancel()
            self.take_turn()
        self.universe.pick.setstate(state)
        for task in asyncio.all_tasks(self):
            task._log_destroy_pending = False

    def _enqueue(self):
        if self.is_alive and not self._is_queued:
            self._is_queued = True
            self.universe.runnable.append(self)

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        self._enqueue()
        return handle

    call_soon_threadsafe = call_soon

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        return asyncio.Task(coro, loop=self, **options)

    async def run(self, function):
        await self.env.sleep(self.universe.pick.randrange(300))
        return function()

    def call_exception_handler(self, context):
        self.universe.expect(not self.is_alive, f"In {self.name}: {context}")

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False


class _Clock:
    """The wall clock may be set to another time. Alarms count elapsed time, as real ones do."""

    def __init__(self, process):
        self._process = process

    def now(self):
        return EPOCH + self._process.universe.time + self._process.skew

    def call_later(self, delay, callback):
        process = self._process
        handle = asyncio.Handle(callback, (), process)

        def ring():
            if process.is_alive and not handle.cancelled():
                process._ready.append(handle)
                process._enqueue()

        process.universe.later(delay, ring)
        return handle


def finish(coroutine):
    """Run one that never has to wait, as a call on the store in memory does not."""
    try:
        while coroutine.send(None) is None:  # It may offer others a turn.
            pass
    except StopIteration as done:
        return done.value
    raise AssertionError("It had to wait.")
