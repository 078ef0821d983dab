from collections import Counter

import pytest

from tests.simulation.world import simulate

SEEDS_PER_TEST = 50


@pytest.mark.parametrize("first", range(0, 100, SEEDS_PER_TEST))  # `make chaos` runs 10,000
@pytest.mark.slow
def test_racing_crashing_sealers_leave_one_chain_with_each_offset_once(first):
    happened = sum((simulate(seed) for seed in range(first, first + SEEDS_PER_TEST)), Counter())
    assert (
        min(happened[fault] for fault in ("crash", "lost reply", "delete marker", "junk", "rebalance")) > 20
    )
    assert min(happened["excision"], happened["killed excision"]) > 5


def test_a_seed_replays_the_same_run():
    assert simulate(7) == simulate(7) != simulate(8)
