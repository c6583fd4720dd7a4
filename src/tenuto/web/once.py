"""Makes a form act once, also where the API's call takes no request id."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

_REMEMBERED = 1000


class Once:
    def __init__(self) -> None:
        self._outcomes: OrderedDict[str, asyncio.Task[str]] = OrderedDict()

    async def do(self, request_id: str, act: Callable[[], Coroutine[Any, Any, str]]) -> str:
        """A repeat gets the first outcome, unless that was an error."""
        task = self._outcomes.get(request_id)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._outcomes[request_id] = asyncio.create_task(act())
            if len(self._outcomes) > _REMEMBERED:
                self._outcomes.popitem(last=False)
        return await task
