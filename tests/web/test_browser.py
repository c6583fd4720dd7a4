"""The on-call job, in Chromium."""

import asyncio
import re
from datetime import timedelta

import pytest
from playwright.async_api import expect

import tenuto
from support.browser import chromium
from tenuto.web.addresses import link

pytestmark = pytest.mark.clients
expect.set_options(timeout=20_000)


class Bank:
    def __init__(self):
        self.is_up = False
        self.calls = []

    @tenuto.activity
    async def reserve(self) -> None:
        self.calls.append("reserve")

    @tenuto.activity(retry=tenuto.Retry(attempts=None, initial=timedelta(milliseconds=20)))
    async def charge(self, card: str) -> str:
        if card == "stolen" and not self.is_up:
            raise tenuto.Failure("<b>declined</b>")
        if not self.is_up:
            raise ConnectionError(f"down at try {tenuto.current_activity().attempt}")
        self.calls.append("charge")
        return "paid"


@tenuto.workflow
async def checkout(card: str) -> str:
    await Bank.reserve()
    return await Bank.charge(card)


@tenuto.activity(local=True)
async def weigh(note: str) -> int:
    return len(note)


class Ledger:
    def __init__(self):
        self.notes = []

    @tenuto.workflow
    async def run(self) -> None:
        await asyncio.Event().wait()

    @tenuto.signal
    def note(self, text: str) -> None:
        self.notes.append(text)

    @tenuto.update
    async def measure(self, text: str) -> int:
        return await weigh(text)

    @tenuto.query
    def seen(self) -> list[str]:
        return self.notes


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
async def client(embedded, bank):
    async with tenuto.Worker(embedded[0], "default", [checkout, Ledger, weigh, bank]):
        yield embedded[0]


@pytest.fixture
async def page(embedded):
    """It fails the test on a script's error, a breach of the policy, or a call to another host."""
    base, faults = str(embedded[1].base_url), []
    async with chromium() as browser:
        page = await browser.new_page(base_url=base)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert faults == []


async def follow(page, name):
    await page.get_by_role("link", name=name, exact=True).click()


async def act(page, action, button=None, **fields):
    await follow(page, action)
    dialog = page.get_by_role("dialog")
    for name, text in fields.items():
        await dialog.locator(f"[name={name}]").fill(text)
    async with page.expect_navigation():
        await dialog.get_by_role("button", name=button or action).click()


async def test_from_search_to_reset(client, bank, page):
    await client.start(Ledger.run)
    with pytest.raises(tenuto.WorkflowError):
        await client.execute(checkout.options(id="../order 17?"), "stolen")
    await page.goto("/")
    await follow(page, "default")
    await expect(page.locator("main")).to_contain_text("2 runs")
    await page.get_by_label("Status").select_option("failed")
    await page.get_by_role("button", name="Search").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await follow(page, "Query")
    await expect(page.get_by_label("Query")).to_have_value("CloseStatus = 'FAILED'")
    await follow(page, "../order 17?")
    await expect(page.locator("#outcome")).to_contain_text("Failure: <b>declined</b>")

    await page.locator(".track", has_text="charge").click()
    await expect(page.locator("[data-chosen]")).to_contain_text("ActivityTaskFailed")
    await follow(page, "Reset to before this")
    await expect(page.locator("#repeats tbody tr")).to_have_text([re.compile(r"charge\s+Failed")])
    bank.is_up = True
    await page.get_by_label("Reason").fill("The card was found")
    await page.get_by_role("button", name="Reset at event").dblclick()
    await expect(page.get_by_role("status")).to_have_text("Reset. This is the new run.")
    await expect(page.locator("#outcome")).to_contain_text('"paid"')
    assert bank.calls == ["reserve", "charge"] and await client.count("") == 3


async def test_from_needs_attention_to_pause_and_resume(client, bank, page):
    await page.goto(link("default", "attention"))
    await expect(page.get_by_text("All is well")).to_be_visible()
    await client.start(checkout.options(id="order-18"), "visa")
    await expect(page.locator(".errors")).to_contain_text(re.compile("First error.*try 1", re.S))
    await follow(page, "order-18")
    await act(page, "Pause", reason="The bank is down")
    await expect(page.locator("#status")).to_have_text("Paused")
    bank.is_up = True
    await act(page, "Resume")
    await expect(page.locator("#status")).to_have_text("Completed")
    await expect(page.locator("[data-live]")).to_have_count(0)


async def test_signal_query_stack_cancel_restart_and_terminate(client, page):
    ledger = await client.start(Ledger.run.options(id=".."))
    await ledger.update(Ledger.measure, "abc")
    await page.goto(link("default", "runs", ".."))
    await expect(page.locator(".track")).to_have_text(
        [re.compile(rf"{name}\s+completed") for name in ("measure", "weigh")]
    )
    await act(page, "Signal", "Send signal", name="note", input='"héllo"')
    await follow(page, "Stack trace")
    await expect(page.locator("pre")).to_contain_text("await asyncio.Event().wait()")
    await follow(page, "Query")
    await page.get_by_role("button", name="seen").click()
    await page.get_by_role("button", name="Run query").click()
    await expect(page.locator("#answer")).to_contain_text('"héllo"')

    await follow(page, "Terminate")
    await follow(page, "Go back")
    assert (await ledger.describe()).status == "open"
    await act(page, "Cancel", "Request cancellation")
    await expect(page.locator("#status")).to_have_text("Cancelled")
    await act(page, "Restart")
    await expect(page.locator("#status")).to_have_text("Running")
    await act(page, "Terminate", reason="enough")
    await expect(page.locator("#outcome")).to_contain_text("enough")


async def test_live_updates_leave_the_reader_in_place(client, page):
    ledger = await client.start(Ledger.run.options(id="w"))

    async def grow(count, text):
        for _ in range(count):
            await ledger.signal(Ledger.note, text)
            await ledger.query(Ledger.seen)

    await grow(30, "old")
    await page.goto(link("default", "runs", "w", ledger.run_id, "history", order="newest"))
    name = await page.locator("details", has_text='"old"').nth(15).get_attribute("id")
    event = page.locator(f"#{name}")
    await event.locator("summary").click()
    await expect(event).to_contain_text("signal_name")
    top = (await event.bounding_box())["y"]
    for count, sign in ((2, page.get_by_text('"2 more"').first), (30, page.locator(".held"))):
        await grow(count, f"{count} more")
        await expect(sign).to_be_attached()
        await expect(event.get_by_text("signal_name")).to_be_visible()
        await expect(event.locator("summary")).to_be_focused()
        assert await page.evaluate("scrollY") > 0
        assert (await event.bounding_box())["y"] == pytest.approx(top, abs=2)

    await event.locator("summary").click()
    await expect(event).not_to_be_attached()
    await page.context.set_offline(True)
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    await page.context.set_offline(False)
    await expect(page.get_by_text("Reconnecting")).to_be_hidden()


async def test_keyboard_themes_and_a_narrow_window(client, page):
    await client.start(Ledger.run.options(id="w" * 300))
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto(link("default", "lanes"))
    await page.keyboard.press("/")
    await expect(page.locator("[data-search]")).to_be_focused()
    await page.keyboard.type("Ledger")
    for keys in (["Enter"], ["j", "Enter"]):
        async with page.expect_navigation():
            for key in keys:
                await page.keyboard.press(key)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await expect(page.locator("h1").first).to_have_text("w" * 300)

    light = await page.evaluate("getComputedStyle(document.body).backgroundColor")
    await page.get_by_role("button", name="Light or dark").click()
    await page.keyboard.type("gt")
    await expect(page.locator("h1").first).to_have_text("Task lists")
    await expect(page.locator("body")).not_to_have_css("background-color", light)


async def test_another_site_can_neither_post_nor_frame(client, embedded, page):
    ledger = await client.start(Ledger.run.options(id="w"))
    run = f"{embedded[1].base_url}{await embedded[1].run('w')}"
    other = f"""HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<iframe src="{run}"></iframe>
        <form method="post" action="{run}/terminate">
        <input name="form_id" value="1"><input name="reason" value="x"><button>Go</button></form>"""

    async def answer(reader, writer):
        while (await reader.readline()).strip():
            pass
        writer.write(other.encode())
        writer.close()

    site = await asyncio.start_server(answer, "127.0.0.1", 0)
    visitor = await page.context.browser.new_page()
    await visitor.goto(f"http://127.0.0.1:{site.sockets[0].getsockname()[1]}")
    site.close()
    await expect(visitor.frame_locator("iframe").get_by_text("Terminate")).to_have_count(0)
    await visitor.get_by_role("button").click()
    await expect(visitor.locator("body")).to_contain_text("refuses requests that another site")
    assert (await ledger.describe()).status == "open"
