from support.damage import Rows, fix, scan
from tenuto.wire import limits

HOSTILE = "<img src=x>/../w"


async def test_scans_and_fixes_are_listed_with_their_findings(server, pages, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_FINDINGS", 1)
    assert "No scans" in await pages.text("/scans")
    for id in (HOSTILE, "other"):
        await server.start(id)
        await server.clock.advance(1)
        await Rows(server, id).put(wake_at=2**60)
    await scan(server, rps=4)
    await fix(server)
    assert "Fix Completed 2 fixed 2 runs" in await pages.text("/scans")
    links = await pages.links("/scans")
    assert f"{HOSTILE} default wake_up Corrupted It is due at" in await pages.text(links["Scan"])
    first = await pages.links(links["Fix"])
    assert HOSTILE in await pages.text(first[HOSTILE])
    assert "other default wake_up Fixed" in await pages.text(first["Next page"])
    assert "Next page" not in await pages.links(first["Next page"])
    assert "no workflow 'nope'" in await pages.text("/scans/nope", 404)
