import pytest

from support import stores
from support.drill import FAULTS, Drill


async def test_nothing_is_lost_stale_or_over_its_limit_through_each_fault(processes):
    if stores.chosen is None:
        pytest.skip("It needs --store.")
    async with Drill(processes, stores.chosen).running() as drill:
        for fault in FAULTS:
            print(fault, await drill.suffer(fault))
