"""The web UI acts with its visitor's rights."""

import re

import httpx
import pytest
from msgspec.structs import replace

from support.browser import chromium
from support.security import register_domains
from support.server import Server
from tenuto.web import routes
from tenuto.wire import methods, pb
from tenuto.wire.tls import ClientTls

FORM = {"form_id": "1", "reason": "r", "name": "s"}


@pytest.fixture
async def visitor(node, secured):
    context = ClientTls(secured.tls).context()
    async with httpx.AsyncClient(base_url=node.ui_url, verify=context, trust_env=False) as client:
        yield client


@pytest.fixture
async def run(node):
    request = pb.StartWorkflowExecutionRequest(**Server.spec(Server, "hidden", domain="shop"))
    return (await node.channel.call(methods.START, request)).run_id


async def test_every_page_needs_a_token_for_its_domain(visitor, secured, run):
    names = {"domain": "shop", "workflow": "hidden", "run": run, "name": "n"}
    asked = [("GET", path) for path in routes._PAGES] + [("POST", path) for path in routes._FORMS]
    for verb, path in asked:
        if path.startswith(("/static", "/sign-")):
            continue
        for token, code in [
            ("", 401),
            (secured.token("writers", life=-1), 401),
            (secured.token("bankers"), 200 if path == "/" else 403),
        ]:
            headers = {"cadence-authorization": token}
            response = await visitor.request(verb, path.format(**names), headers=headers, data=FORM)
            assert response.status_code == code, path
    listed = await visitor.get("/", headers={"authorization": f"Bearer {secured.token('bankers')}"})
    assert "/domains/bank" in listed.text and "shop" not in listed.text
    assert "Sign out" not in listed.text
    for asset in re.findall(r'"(/static/.*?)"', (await visitor.get("/")).text):
        assert (await visitor.get(asset)).is_success


async def test_a_reader_signs_in_looks_and_cannot_act(visitor, secured, run):
    page = f"/domains/shop/runs/hidden/{run}"
    assert f'name="next" value="{page}"' in (await visitor.get(page)).text
    wrong = await visitor.post("/sign-in", data={"token": secured.token(life=-1), "next": page})
    assert wrong.status_code == 401 and "expired" in wrong.text and "eyJ" not in wrong.text
    assert not visitor.cookies
    signed = await visitor.post("/sign-in", data={"token": secured.token("readers"), "next": page})
    assert signed.headers["location"] == page
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(signed.headers["set-cookie"].split("; "))
    for tail in ("", "/history", "/event?id=1"):
        assert (await visitor.get(page + tail)).is_success
    refused = await visitor.post(f"{page}/terminate", data=FORM)
    assert refused.status_code == 403 and "WRITE_GROUPS" in refused.text
    call = {"rpc-procedure": "uber.cadence.api.v1.DomainAPI::ListDomains"}
    assert (await visitor.post("/", headers=call, content="{}")).status_code == 403
    writer = {"cadence-authorization": secured.token("writers")}
    assert (await visitor.post(f"{page}/terminate", data=FORM, headers=writer)).status_code == 303
    await visitor.post("/sign-out", data={"": ""})
    assert (await visitor.get(page)).status_code == 401


@pytest.mark.parametrize("after", ["//other.invalid", "/\\other.invalid", "/\t/x", "https://x"])
async def test_signing_in_leads_only_to_our_own_pages(visitor, secured, after):
    signed = await visitor.post("/sign-in", data={"token": secured.token(), "next": after})
    assert signed.headers["location"] == "/"


@pytest.mark.clients
async def test_signing_in_and_out_in_a_browser(secured):
    secured.server_tls = replace(secured.server_tls, require_client_auth=False)
    async with secured.serving() as node, chromium() as browser:
        await register_domains(node)
        page = await browser.new_page(ignore_https_errors=True)
        await page.goto(f"{node.ui_url}/domains/shop/schedules")
        await page.get_by_label("Token").fill(secured.token("readers"))
        await page.get_by_role("button", name="Sign in").click()
        await page.get_by_role("heading", name="Schedules", exact=True).wait_for()
        assert await page.evaluate("document.cookie") == ""
        await page.get_by_role("button", name="Sign out").click()
        await page.get_by_role("heading", name="Sign in").wait_for()
