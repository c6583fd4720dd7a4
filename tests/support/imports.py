"""A second server on the same virtual clock, and imports from it."""

import contextlib
import random

from support.server import Server
from tenuto.env import SECOND, Env
from tenuto.importing.job import Job
from tenuto.importing.sides import Side
from tenuto.store.sqlite import SqliteStore


class Source(Server):
    """The target's domain `default` is empty, so it takes this one's."""

    def __init__(self, target):
        self.target, self.clock = target, target.clock
        self.env = Env(self.clock, random.Random(1), self.clock.threads)
        self.raw = self.store = SqliteStore(":memory:", self.env)
        self._settings, self._running = None, contextlib.AsyncExitStack()

    async def move(
        self, *, is_dry=False, hold=False, force=False, wait=30, rps=0, reading=None, writing=None
    ):
        """As the command does. `reading` and `writing` stand between it and either server."""
        old = Side(Through(self.node.channel, reading), self.env, self.domain, rps=rps)
        new = Side(Through(self.target.node.channel, writing), self.env, self.domain)
        job = self.job = Job(old, new, is_dry)
        await self.clock.finish(job.bring(wait * SECOND))
        if not (hold or job.is_dry) and (force or not job.report.problems):
            await self.clock.finish(job.release())
        return job.report


class Through:
    """`relay` gets each call's name, its request, and the way to send it on."""

    def __init__(self, channel, relay):
        self._channel, self._relay = channel, relay

    async def call(self, method, request, timeout):
        def send():
            return self._channel.call(method, request, timeout)

        name = method.path.rpartition("/")[2]
        return await (self._relay(name, request, send) if self._relay else send())
