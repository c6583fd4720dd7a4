"""Three steps share a file, so a session keeps them on the worker whose disk has it."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

import tenuto


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _path(self, name: str) -> Path:
        return self.root / f"{tenuto.current_activity().resource}-{name}"

    @tenuto.activity
    def download(self, name: str) -> None:
        self._path(name).write_text(f"the text of {name}")

    @tenuto.activity
    def convert(self, name: str) -> None:
        self._path(name).write_text(self._path(name).read_text().upper())

    @tenuto.activity
    def upload(self, name: str) -> str:
        return self._path(name).read_text()


@tenuto.workflow
async def process(name: str) -> str:
    while True:  # If the worker is lost, so is the file: begin again on another.
        with contextlib.suppress(tenuto.SessionError):
            async with tenuto.session(task_list="disks"):
                await Files.download(name)
                await Files.convert(name)
                return await Files.upload(name)


async def main(root: Path) -> None:
    async with (
        tenuto.connect("sqlite:///:memory:") as client,
        tenuto.Worker(client, "default", [process]),
        tenuto.Worker(client, "disks", [Files(root)], resources={"disk-a": 1, "disk-b": 1}),
    ):
        for text in await asyncio.gather(*(client.execute(process, name) for name in "abc")):
            print(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
