"""What keeps another site, or a run's own data, from acting in the user's browser."""

import re
from pathlib import Path

import httpx
import pytest

import tenuto.web
from support import decisions as d
from tenuto.web import routes
from tenuto.web.guards import Guards
from tenuto.web.visit import FORM_BYTES

MARKUP = '"><img src=x>'


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:8088", 200),
        ("OPS.example", 200),
        ("rebound.example:8088", 403),
        ("127.0.0.1.rebound.example", 403),
        ("rebound.example@127.0.0.1", 403),
        ("192.0.2.1", 403),
        ("[", 403),
        ("", 403),
    ],
)
async def test_only_our_own_names_are_served(pages, host, status):
    assert (await pages.get("/", headers={"host": host})).status_code == status


async def test_listening_on_every_address_allows_addresses_but_not_names(server):
    app = Guards(routes.application(server.node.channel, server.env), ["0.0.0.0"])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as in_process:
        assert (await in_process.get("http://192.0.2.1/")).status_code == 200
        assert (await in_process.get("http://rebound.example/")).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
async def test_another_site_cannot_post(server, pages, headers):
    await server.start()
    address = f"{await pages.run('w')}/terminate"
    form = await pages.form(address) | {"reason": "x"}
    assert (await pages.post(address, data=form, headers=headers)).status_code == 403
    assert "Terminated" not in await server.story()
    await pages.post(address, data=form, headers={"origin": str(pages.base_url)})
    assert "Terminated" in await server.story()


@pytest.mark.parametrize(("use", "status"), [("document", 200), ("iframe", 403), ("script", 403)])
async def test_another_site_can_only_link(pages, use, status):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": use}
    assert (await pages.get("/", headers=headers)).status_code == status


async def test_only_a_post_changes_anything(server, pages):
    await server.start()
    await server.decide(d.timer(100))
    run, before = await pages.run("w"), await server.describe()
    for action in ("signal", "pause", "cancel", "terminate", "restart", "reset"):
        fields = await pages.form(f"{run}/{action}") | {"name": "s", "reason": "x"}
        assert (await pages.get(f"{run}/{action}", params=fields)).status_code == 200
        assert (await pages.put(f"{run}/{action}", data=fields)).status_code == 405
    assert await server.describe() == before


@pytest.mark.parametrize("address", ["/", "/nowhere", "/static/live.js", "/static/..%2Fguards.py"])
async def test_every_response_has_the_policy(pages, address):
    response = await pages.get(address)
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and response.headers["x-content-type-options"] == "nosniff"
    assert (response.status_code == 404) == (address in ("/nowhere", "/static/..%2Fguards.py"))


def test_templates_escape_all_and_name_no_other_host():
    folder = Path(tenuto.web.__file__).parent
    for file in [*folder.glob("templates/*"), *folder.glob("static/*.[cj]s*")]:
        unsafe = r"\|\s*safe|autoescape|<script>|<style| style=| on\w+=|https?://|innerHTML = "
        assert not re.search(unsafe, file.read_text()), file.name


async def test_bodies_are_bounded_and_checked(server, pages):
    await server.start()
    address = f"{await pages.run('w')}/signal"
    kind = {"content-type": "application/x-www-form-urlencoded"}

    async def of_unknown_length():
        yield b"input=" + b"1" * FORM_BYTES

    assert (await pages.post(address, content=of_unknown_length(), headers=kind)).status_code == 413
    assert (await pages.post(address, json={})).status_code == 415
    for body in (b"name=%ff", b"\xff", b"a&" * 100, b"name=s"):
        assert (await pages.post(address, content=body, headers=kind)).status_code == 400
    assert "Signaled" not in await server.story()


async def test_characters_that_hide_or_reorder_text_are_shown_as_escapes(server, pages):
    name, shown = "pay\u202e001\x1b\u200b", r"pay\u202e001\u001b\u200b"
    await server.start(name, input=d.data('"to \u202eada 👩\u200d💻"'.encode()))
    run = await pages.run(name)
    for address in (run, f"{run}/history?at=1", f"{run}/terminate", "/domains/default/runs"):
        text = await pages.text(address)
        assert shown in text and "\u202e" not in text, address
    assert '"to \\u202eada 👩\u200d💻"' in await pages.text(run)
    # What is copied or sent again stays exact.
    assert f'data-copy="{name}"' in (await pages.get(run)).text
    assert f'value="{name}"' in (await pages.submit(f"{run}/signal", name=name, input="?")).text


async def test_a_runs_data_is_always_text(server, pages):
    text = MARKUP.encode()
    names = {"workflow_type": {"name": MARKUP}, "memo": {"fields": {MARKUP: d.data(text)}}}
    await server.start(MARKUP, tasks=MARKUP, input=d.data(b'["<img src=x>"]'), **names)
    work = d.activity(activity_type={"name": MARKUP}, input=d.data(text), retry_policy=d.policy())
    await server.decide(work, d.timer(99, MARKUP), d.child(MARKUP * 2), tasks=MARKUP)
    failure = {"reason": MARKUP, "details": text}
    await server.report("Failed", await server.activity(MARKUP), failure=failure)
    await server.signal(MARKUP, text, signal_name=MARKUP)
    run = await pages.run(MARKUP)
    parts = ["", "/history?at=1", "/event?id=5", "/reset", "/terminate", f"/history?at={MARKUP}"]
    lists = ["runs", f"runs?query={MARKUP}", f"runs?find={MARKUP}", "attention", "task-lists"]
    for address in [*(run + part for part in parts), *(f"/domains/default/{x}" for x in lists)]:
        page = (await pages.get(address)).text
        assert "&lt;img src=x&gt;" in page and "<img src=x" not in page, address
    download = await pages.get(f"{run}/download?event=5&field=input")
    assert download.content == text
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"].startswith("attachment")
