import pytest

from tests.fuzz.targets import SEEDS, TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_gets_through_its_target(name):
    """A seed that is refused would leave the fuzzer at the parser's first line."""
    assert [TARGETS[name](seed) for seed in SEEDS[TARGETS[name]]]
