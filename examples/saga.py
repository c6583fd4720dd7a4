"""A saga: when a step fails, or the trip is cancelled, the earlier steps are undone in reverse."""

import asyncio
import contextlib

import tenuto


@tenuto.activity
async def book(what: str) -> str:
    if what == "car":
        raise tenuto.Failure("no cars left")
    print("booked", what)
    return what


@tenuto.activity(retry=tenuto.Retry(attempts=None))
async def cancel(booking: str) -> None:
    print("cancelled", booking)


@tenuto.workflow
async def trip(parts: list[str]) -> None:
    async with contextlib.AsyncExitStack() as undo:
        for part in parts:
            undo.push_async_callback(cancel, await book(part))
        undo.pop_all()


async def main() -> None:
    async with (
        tenuto.connect("sqlite:///:memory:") as client,
        tenuto.Worker(client, "default", [trip, book, cancel]),
    ):
        try:
            await client.execute(trip, ["flight", "hotel", "car"])
        except tenuto.WorkflowError as error:
            print(error.message)


if __name__ == "__main__":
    asyncio.run(main())
