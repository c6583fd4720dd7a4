"""Stand-ins for activities."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from tenuto.sdk.activities import Activity


def fake[**P, R](
    activity: Activity[P, R], function: Callable[P, R | Awaitable[R]]
) -> Activity[P, R]:
    """A worker that is given the result runs `function` in the activity's place, local or not.

    The function may be async, or a mock. Its arguments have the real one's types.
    """
    Activity.expect(activity)

    async def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return activity._with(
        function=call, owner=None, instance=None, is_async=True, is_fake=True, is_remote=False
    )
