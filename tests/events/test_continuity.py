import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.events.continuity import add_number, skew_of

MINUTE_NS = 60 * 10**9


@given(st.lists(st.integers(0, 20)))
def test_runs_hold_exactly_the_numbers_seen_and_never_touch(numbers):
    runs = []
    for number in numbers:
        add_number(runs, number)
    assert [n for start, end in zip(runs[::2], runs[1::2], strict=True) for n in range(start, end)] == sorted(
        set(numbers)
    )
    assert runs == sorted(set(runs))


@pytest.mark.parametrize(
    ("minutes", "captured", "skew"),
    [
        (5, "live", None),
        (6, "live", "future-dated"),
        (-15, "live", None),
        (-60, "live", "backdated"),
        (-60, "imported", None),
    ],
)
def test_skew(minutes, captured, skew):
    assert skew_of(minutes * MINUTE_NS, 0, captured) == skew
