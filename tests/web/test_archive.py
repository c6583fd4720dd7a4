"""Archived runs in the UI."""

from support import decisions as d
from support.archives import Switch, closed, enable
from tenuto.sdk.client import Client

ARCHIVE = "/domains/default/archive"


async def test_an_archived_run_is_found_read_and_downloaded(server, pages, monkeypatch):
    switch = Switch(monkeypatch)
    assert "has no archive" in await pages.text(ARCHIVE, 400)
    domain = await enable(server)
    assert domain.history_archival_uri in await pages.text("/domains/default/settings")
    claims = Client(server.node.channel, "default", server.env).codec._claims
    await closed(server, "order <17>", input=d.data(await claims.check(b'"offloaded"')))
    await closed(server, "other")
    for _ in range(3):
        await server.clock.jump(86400)

    assert (await pages.links("/domains/default/runs"))["Archive"] == ARCHIVE
    run = (await pages.links(ARCHIVE))["order <17>"]
    assert "Archived" in (text := await pages.text(run)) and "done" in text
    links = await pages.links(run)
    assert not {"Reset", "Restart", "Query"} & links.keys()
    assert "other" not in (same_id := await pages.links(links["All its runs"]))
    assert same_id["order <17>"] == run
    assert "WorkflowExecutionCompleted" in await pages.text(f"{run}/history")
    assert (await pages.get(f"{run}/download?event=1&field=input")).content == b'"offloaded"'
    assert "No archived run" in await pages.text(f"{ARCHIVE}?id=other&query=CloseStatus%3D1")
    assert "Nope" in await pages.text(f"{ARCHIVE}?query=Nope%3D1", 400)
    switch.is_down = True
    for address in (run, ARCHIVE):
        assert "archive cannot be read" in await pages.text(address, 503)
