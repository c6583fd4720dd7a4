"""The `tenuto_env` fixture. pytest loads this module in every project, so it imports little."""

import importlib
import importlib.util
from collections.abc import AsyncIterator
from typing import Any

# pytest-asyncio runs only its own fixtures; anyio runs pytest's.
_runner = importlib.import_module(
    "pytest_asyncio" if importlib.util.find_spec("pytest_asyncio") else "pytest"
)


async def _environment() -> AsyncIterator[Any]:
    """A `tenuto.testing.Environment`: the engine in this process, on a clock that skips ahead."""
    from tenuto.testing import Environment

    async with Environment() as environment:
        yield environment


tenuto_env = _runner.fixture(name="tenuto_env")(_environment)
