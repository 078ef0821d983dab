import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.errors import FormatError
from sealtrail.events.times import format_ns, parse_ns


@given(st.integers(-(2**63), 2**63 - 1))
def test_every_time_round_trips(ns):
    assert parse_ns(format_ns(ns)) == ns


@pytest.mark.parametrize(
    "text",
    ["2026-01-31", "20260131", "2026-01-31t00:00z", " 2026-01-31 00:00:00 UTC ", "2026-01-30T18:30:00-05:30"],
)
def test_spellings_of_one_moment(text):
    assert format_ns(parse_ns(text)) == "2026-01-31T00:00:00.000000Z"


@pytest.mark.parametrize("text", ["", "01/02/2026", "2026-02-30", "yesterday"])
def test_other_text_is_refused(text):
    with pytest.raises(FormatError, match="year first"):
        parse_ns(text)


def test_a_time_past_the_calendar_still_prints():
    assert format_ns(10**30).startswith("9999-12-31T")
