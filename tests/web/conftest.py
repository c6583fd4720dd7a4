import html
import logging
import re

import httpx
import pytest

import tenuto
from support.processes import free_port
from support.server import Server
from tenuto.engine.settings import Settings
from tenuto.web.addresses import link
from tenuto.web.server import WebServer


class Pages(httpx.AsyncClient):
    """A visitor without scripts."""

    async def text(self, address, status=200):
        response = await self.get(address)
        assert response.status_code == status, self.words(response)
        return self.words(response)

    async def links(self, address):
        """By their text."""
        found = re.findall(r'<a [^>]*href="(/.*?)".*?>(.*?)</a>', await self._main(address), re.S)
        return {_plain(text): html.unescape(target) for target, text in found}

    async def form(self, address):
        """Its hidden fields."""
        found = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', await self._main(address))
        return dict(found)

    async def submit(self, address, **fields):
        return await self.post(address, data=await self.form(address) | fields)

    async def run(self, workflow_id, domain="default"):
        """The address of its current run."""
        return (await self.get(link(domain, "runs", workflow_id))).url.raw_path.decode()

    def words(self, response):
        return _plain(response.text.split("<main")[-1].split("</main>")[0])

    async def _main(self, address):
        return (await self.get(address)).text.split("<main")[-1]


def _plain(markup):
    markup = re.sub(r"</?(span|strong|time|a)\b[^>]*>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def _visitor(port):
    return Pages(base_url=f"http://127.0.0.1:{port}", follow_redirects=True, trust_env=False)


@pytest.fixture(autouse=True)
def no_page_fails(caplog):
    yield
    ours = ("tenuto.web", "tenuto.api", "uvicorn", "asyncio")
    records = caplog.get_records("call") + caplog.get_records("teardown")
    assert [r for r in records if r.levelno >= logging.ERROR and r.name.startswith(ours)] == []


@pytest.fixture
async def server(tmp_path):
    """On a virtual clock, and driven through Cadence's API."""
    async with Server(Settings(archives=(str(tmp_path),))) as running:
        yield running


@pytest.fixture
async def pages(server):
    web = WebServer(server.node.channel, server.env, ["ops.example"])
    async with _visitor(await web.listen("127.0.0.1", 0)) as visitor:
        yield visitor
    await web.close()


@pytest.fixture
async def embedded():
    """A client whose engine serves the UI, and a visitor of that."""
    port = free_port()
    async with (
        tenuto.connect("sqlite:///:memory:", ui_port=port) as client,
        _visitor(port) as visitor,
    ):
        yield client, visitor
