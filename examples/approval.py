"""An expense waits up to a week for a person, with a daily reminder."""

import asyncio
import contextlib

import tenuto

DAY = 86400


@tenuto.activity
async def remind(expense: str) -> None:
    print("please review", expense)


class Approval:
    def __init__(self) -> None:
        self.verdict: str | None = None

    @tenuto.workflow
    async def run(self, expense: str) -> str:
        for _ in range(7):
            await remind(expense)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(tenuto.wait_until(lambda: self.verdict), DAY)
                break
        return self.verdict or "expired"

    @tenuto.update
    def decide(self, approved: bool, who: str) -> None:
        self.verdict = f"{'approved' if approved else 'refused'} by {who}"

    @decide.validator
    def check(self, approved: bool, who: str) -> None:
        if who != "finance":
            raise ValueError("only finance decides")


async def main() -> None:
    async with (
        tenuto.connect("sqlite:///:memory:") as client,
        tenuto.Worker(client, "default", [Approval, remind]),
    ):
        approval = await client.start(Approval.run, "a new chair")
        try:
            await approval.update(Approval.decide, True, "sales")
        except tenuto.UpdateError as error:
            print(error.message)
        await approval.update(Approval.decide, True, "finance")
        print(await approval.result())


if __name__ == "__main__":
    asyncio.run(main())
