import asyncio

import pytest

import tenuto
from support.clock import settle


class Account:
    def __init__(self) -> None:
        self.balance = 100
        self.closed = False

    @tenuto.workflow
    async def run(self) -> int:
        await tenuto.wait_until(lambda: self.closed)
        return self.balance

    @tenuto.update
    def withdraw(self, amount: int) -> int:
        self.balance -= amount
        return self.balance

    @withdraw.validator
    def check(self, amount: int) -> None:
        if amount > self.balance:
            raise tenuto.Failure("too much", {"balance": self.balance})

    @tenuto.update
    async def audit(self, seconds: int) -> str:
        await asyncio.sleep(abs(seconds))
        if seconds < 0:
            raise tenuto.Failure("no")
        return "fine"

    @tenuto.update
    def close(self) -> int:
        self.closed = True
        return self.balance


@pytest.fixture
async def account(world):
    await world.serve(Account)
    return await world.start(Account.run)


async def test_an_id_takes_effect_once_also_at_the_same_time_and_after_the_close(world, account):
    once = Account.withdraw.options(id="a:b/c")
    assert await asyncio.gather(*(account.update(once, 60) for _ in range(5))) == [40] * 5
    assert await account.update(Account.withdraw, 10) == 30
    assert await account.update(Account.close) == 30
    assert await account.update(once, 60) == 40
    with pytest.raises(tenuto.AlreadyCompleted):
        await account.update(Account.withdraw, 1)


@pytest.mark.parametrize(
    ("update", "amount", "cause"),
    [
        (Account.withdraw, 500, "too much"),
        (Account.withdraw, "ten", "Bad argument 'amount'"),
        (tenuto.Update.named("withdrew"), 1, "no update 'withdrew'"),
    ],
)
async def test_a_rejected_update_leaves_no_trace(world, account, update, amount, cause):
    before = await world.server.story()
    with pytest.raises(tenuto.UpdateError, match=cause) as raised:
        await account.update(update, amount)
    assert raised.value.rejected and await world.server.story() == before


async def test_updates_that_race_are_still_held_to_the_validator(world, account):
    racing = (account.update(Account.withdraw, 30) for _ in range(10))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert sorted(each for each in outcomes if isinstance(each, int)) == [10, 40, 70]
    assert [each.details for each in outcomes if not isinstance(each, int)] == [{"balance": 10}] * 7
    assert await account.update(Account.close) == 10


async def test_a_slow_update_is_awaited_and_a_failed_one_leaves_the_run_alone(world, account):
    assert await world.finish(account.update(Account.audit, 100)) == "fine"
    with pytest.raises(tenuto.UpdateError, match="audit failed") as raised:
        await world.finish(account.update(Account.audit, -1))
    assert not raised.value.rejected and await account.update(Account.close) == 100


async def test_an_update_that_the_run_leaves_unfinished_says_so(world, account):
    auditing = asyncio.ensure_future(account.update(Account.audit, 100))
    await settle()
    await account.update(Account.close)
    with pytest.raises(tenuto.AlreadyCompleted, match="before it had finished"):
        await auditing


async def test_an_update_waits_for_a_worker_and_through_a_reset(world):
    account = await world.start(Account.run)
    auditing = asyncio.ensure_future(account.update(Account.audit, 50))
    await world.advance(70)
    await world.serve(Account)
    await world.advance(10)
    await account.reset("first", "why")
    assert await world.finish(auditing) == "fine"


async def test_a_stricter_validator_does_not_change_the_past(world):
    class Strict(Account):
        @tenuto.update
        def withdraw(self, amount: int) -> int:
            return Account.withdraw.function(self, amount)

        @withdraw.validator
        def check(self, amount: int) -> None:
            raise ValueError("never")

    Strict.__name__ = "Account"
    worker = await world.serve(Account)
    account = await world.start(Account.run)
    await account.update(Account.withdraw, 1)
    await world.stop(worker)
    await world.serve(Strict)
    assert await account.update(Account.close) == 99


async def test_after_a_reset_an_id_gives_the_outcome_of_the_new_run(world):
    class Clock(Account):
        @tenuto.update
        def whose(self) -> str:
            return tenuto.current_run().run_id

    await world.serve(Clock)
    clock, once = await world.start(Clock.run), Clock.whose.options(id="u")
    assert await clock.update(once) == clock.run_id
    assert await clock.reset("first", "why") == await clock.update(once)
