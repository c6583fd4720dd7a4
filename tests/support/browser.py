"""The machine's own Chromium, driven by Playwright."""

import contextlib
import shutil

from playwright.async_api import async_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextlib.asynccontextmanager
async def chromium():
    path = next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "This needs Chromium on the PATH. `make chromium` installs it."
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser
