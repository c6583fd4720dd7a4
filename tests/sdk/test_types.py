"""Both type checkers flag exactly the lines that are marked as wrong."""

import re
import subprocess
import sys

import pytest

TYPED = """
import tenuto
from tenuto.testing import fake

@tenuto.activity
def price(count: int) -> int: return count

@tenuto.workflow
async def quote(count: int) -> int: return count

shout = tenuto.Activity.named("shout", returns=str)
loose = tenuto.Workflow.named("tour")

class Review:
    @tenuto.workflow
    async def run(self, text: str) -> bool:
        await price("one")  # wrong
        a: str = await price(1)  # wrong
        await quote("one")  # wrong
        b: str = await quote(1)  # wrong
        c: int = await shout("anything", 1)  # wrong
        d: int = await loose("anything")
        await tenuto.start_child(quote, "one")  # wrong
        child = await tenuto.start_child(Review.run, "draft")
        await child.signal(Review.decide, "yes")  # wrong
        e: str = await child.result()  # wrong
        await tenuto.external(Review.run.options(id="r")).signal(Review.decide, "yes")  # wrong
        await tenuto.external(quote.options(id="q")).signal(Review.decide, True)  # wrong
        f: str = tenuto.side_effect(lambda: 1)  # wrong
        if text:
            await tenuto.continue_as_new(Review.run, 1)  # wrong
        return await price.options(local=True)(1) > 0
    @tenuto.signal
    def decide(self, approved: bool) -> None: ...
    @tenuto.query
    def status(self, detail: int) -> str: return ""
    @tenuto.update
    async def edit(self, text: str) -> int: return 0
    @edit.validator
    def check_edit(self, text: str) -> None: ...

async def main(client: tenuto.Client) -> str:
    await client.start(Review.run, 1)  # wrong
    a: str = await client.execute(quote, 1)  # wrong
    review = await client.start(Review.run.options(id="r").with_signal(Review.decide, True), "a")
    await review.signal(Review.decide, True)
    await review.signal(Review.decide, "yes")  # wrong
    b: str = await review.query(Review.status, 1)
    await review.query(Review.status, "all")  # wrong
    c: int = await review.query(Review.status, 1)  # wrong
    d: int = await review.update(Review.edit.options(id="u"), "text")
    await review.update(Review.edit, 1)  # wrong
    e: str = await review.update(Review.edit, "text")  # wrong
    f: int = await review.query(tenuto.Query.named("status", returns=str))  # wrong
    await review.signal(tenuto.Signal.named("any"), 1, 2)
    await client.schedule("s").set(tenuto.Cron("@daily"), quote, "one")  # wrong
    await client.complete_activity(price, "token", 1)
    fake(price, lambda count: 1)
    return await review.result()  # wrong

def script(client: tenuto.SyncClient) -> str:
    client.start(Review.run, 1)  # wrong
    a: str = client.execute(quote, 1)  # wrong
    review = client.start(Review.run, "a")
    review.signal(Review.decide, "yes")  # wrong
    b: int = review.query(Review.status, 1)  # wrong
    review.update(Review.edit, 1)  # wrong
    review.terminate("why")
    review.terminate(1)  # wrong
    c: int = client.count("")
    d: str = review.describe().status
    return review.result()  # wrong
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda c: c[0],
)
def test_types_survive_every_call(tmp_path, checker):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", *checker, "typed.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"typed\.py:(\d+)[: \d-]+error", output)}
    wrong = {n for n, line in enumerate(TYPED.splitlines(), 1) if "# wrong" in line}
    assert flagged == wrong, output
