"""A TCP relay to a server on loopback, which can stop passing on what either side sends."""

import asyncio
import contextlib
import math


class Relay:
    """`room` is how many more bytes pass in each direction. The rest wait for `resume`."""

    def __init__(self, port):
        self._target = port
        self.room = {"up": math.inf, "down": math.inf}
        self.passed = {"up": 0, "down": 0}
        self._resumed = asyncio.Event()
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut()

    def instead(self, url):
        return url.replace(f":{self._target}/", f":{self.port}/")

    def resume(self):
        self.room = dict.fromkeys(self.room, math.inf)
        self._resumed.set()
        self._resumed = asyncio.Event()

    async def cut(self):
        """Close every connection. New ones work."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.resume()

    async def _accept(self, from_client, to_client):
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        except ConnectionError:
            return to_client.close()
        pumps = self._pump("up", from_client, to_server), self._pump("down", from_server, to_client)
        self._tasks += map(asyncio.create_task, pumps)

    async def _pump(self, way, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                while data:
                    count = min(len(data), self.room[way])
                    self.room[way] -= count
                    self.passed[way] += count
                    writer.write(data[:count])
                    if data := data[count:]:
                        await self._resumed.wait()
                await writer.drain()
