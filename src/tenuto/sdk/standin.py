"""Renews leases while its event loop is blocked, on a thread and a link of its own."""

import asyncio
import contextlib
import logging
import sys
import threading
from collections.abc import Collection

from tenuto.env import SECOND
from tenuto.sdk import sites
from tenuto.wire import methods
from tenuto.wire.errors import ApiError
from tenuto.wire.link_client import LinkChannel
from tenuto.wire.messages import Tokens

log = logging.getLogger(__name__)

_SECONDS = 1
_WORTH_A_WARNING = 5


class StandIn:
    def __init__(self, link: LinkChannel, held: Collection[bytes]) -> None:
        self._link = link  # It dials only when it is first needed.
        self._held = held
        self._loop = asyncio.get_running_loop()
        self._watched = threading.get_ident()
        self._stopped = threading.Event()
        self.stop = self._stopped.set
        threading.Thread(target=self._watch, name="tenuto-stand-in", daemon=True).start()

    def _watch(self) -> None:
        link = self._link
        with asyncio.Runner() as runner:
            while not self._stopped.wait(_SECONDS) and not self._loop.is_closed():
                answered, ticks = threading.Event(), 0
                with contextlib.suppress(RuntimeError):  # The loop has just closed.
                    self._loop.call_soon_threadsafe(answered.set)
                while not answered.wait(_SECONDS) and self._loop.is_running():
                    if (ticks := ticks + 1) == _WORTH_A_WARNING:
                        site = sites.here(sys._current_frames().get(self._watched))
                        log.warning("%s blocks the event loop. Make that a sync activity.", site)
                    if tokens := list(self._held):
                        with contextlib.suppress(ApiError):
                            runner.run(link.call(methods.RENEW, Tokens(tokens), 5 * SECOND))
            runner.run(link.close())
