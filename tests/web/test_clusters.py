import contextlib

from support.decisions import seconds
from support.regions import Regions, active
from tenuto.web.server import WebServer
from web.conftest import _visitor

HOSTILE = "<img src=x>"


@contextlib.asynccontextmanager
async def visiting(region):
    web = WebServer(region.node.channel, region.env, [])
    async with _visitor(await web.listen("127.0.0.1", 0)) as visitor:
        yield visitor
    await web.close()


async def test_a_server_that_is_alone(pages):
    assert "No other cluster" in await pages.text("/clusters")
    assert "Active in" not in await pages.text("/")
    assert "Mode Local" in await pages.text("/domains/default/settings")


async def test_pages_say_where_a_domain_is_active():
    async with Regions() as regions, visiting(regions.a) as pages:
        await regions.register()
        assert "passive" not in await pages.text("/domains/shop/runs")
        await regions.b.fail_over("b", timeout=30)
        await regions.clock.advance(1)
        notice = "This is a, where the domain is passive. It is active in b,"
        assert notice in await pages.text("/domains/shop/runs")
        assert "passive" not in await pages.text("/domains/default/runs")

        fields = {
            "active_clusters": active(east="c"),
            "update_mask": {"paths": ["active_clusters"]},
        }
        await regions.a.call("UpdateDomain", name="shop", **fields)
        assert "shop b, c" in await pages.text("/")
        settings = await pages.text("/domains/shop/settings")
        assert (
            "active-active Clusters a, b, c Active cluster b Active for region.east c" in settings
        )
        assert "Forced region.east" in settings and "Graceful The domain a b" in settings


async def test_the_clusters_page_has_lag_and_dead_letters():
    regions = Regions()
    async with regions, visiting(regions.b) as pages:
        a, b, c = regions.all
        await regions.register(active_cluster_name="b")
        day = {"name": "twin", "workflow_execution_retention_period": seconds(86400)}
        await b.call("RegisterDomain", **day)
        both = [{"cluster_name": name} for name in "ab"]
        await a.call("RegisterDomain", is_global_domain=True, clusters=both, **day)
        await a.start(HOSTILE, domain="twin")
        await regions.cut(c)
        await b.start("late")
        await regions.clock.advance(30)
        text = await pages.text("/clusters")
        assert "c Out of reach" in text and "b c 30s 1 unknown" in text
        assert "a b none 0 1" in text
        assert f"Dead letters in b Workflow Domain From Cause Since {HOSTILE}" in text
