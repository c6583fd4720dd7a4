"""An account that lives for ever: it continues as new whenever its history has grown long."""

import asyncio

import tenuto


class Account:
    @tenuto.workflow
    async def run(self, balance: int) -> None:
        self.balance = balance
        await tenuto.wait_until(tenuto.should_continue_as_new)
        await tenuto.drain()
        await tenuto.continue_as_new(Account.run, self.balance)

    @tenuto.signal
    def deposit(self, amount: int) -> None:
        self.balance += amount

    @tenuto.update
    def withdraw(self, amount: int) -> int:
        self.balance -= amount
        return self.balance

    @withdraw.validator
    def check(self, amount: int) -> None:
        if amount > self.balance:
            raise ValueError("not enough money")


async def main() -> None:
    async with (
        tenuto.connect("sqlite:///:memory:") as client,
        tenuto.Worker(client, "default", [Account]),
    ):
        account = await client.start(Account.run.options(id="account-7"), 0)
        for _ in range(50):
            await asyncio.gather(*(account.signal(Account.deposit, 1) for _ in range(100)))
        print("balance", await account.update(Account.withdraw, 1))
        print("runs", await client.count("WorkflowID = 'account-7'"))


if __name__ == "__main__":
    asyncio.run(main())
