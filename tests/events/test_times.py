import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.base.times import NS_PER_SECOND, format_ns, parse_moment_ns, parse_ns
from sealtrail.errors import FormatError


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


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-05 23:07:09 +0900",
        "2026-03-05 23:07:09.000 +09:00",
        "2026-03-05 14:07:09.0 +0000 UTC",
        "2026-03-05 23:07:09 +0900 JST m=+0.004",
        "2026-03-05 11:07:09 -0300 -03",
        "2026-03-05T15:07:09+01:00[Europe/Paris]",
        "2026-03-05T14:07:09Z[UTC]",
        "2026/3/5 14:07:09",
        "2026.03.05  14:07:09 GMT",
        "2026-03-05 2:07:09\u202fPM",
        "2026-03-06 12:07:09 am UTC+10",
        "Thu, 05 Mar 2026 14:07:09 GMT",
        "05/Mar/2026:09:07:09 -0500",
        "Thu Mar  5 14:07:09 UTC 2026",
        "Thu Mar 05 2026 19:37:09 GMT+0530 (India Standard Time)",
        "March 5th, 2026 at 2:07:09 PM",
        "\uff12\uff10\uff12\uff16-03-05\u00a014:07:09",
    ],
)
def test_times_as_programs_and_people_write_them(text):
    assert format_ns(parse_ns(text)) == "2026-03-05T14:07:09.000000Z"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-03-05 14:07:09 CST", "zone"),
        ("2026-03-05 25:07:09", "hour"),
        ("05/03/2026 14:07", "year first"),
        ("Mar 5 14:07:09", "year first"),
        ("5 Mar 26", "year first"),
        ("2026-03-05+09:00", "year first"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        parse_ns(text)


def test_nanoseconds_survive_another_spelling():
    assert parse_ns("1970/01/01 09:00:00.123456789 +0900 JST") == 123_456_789


def test_a_time_past_the_calendar_still_prints():
    assert format_ns(10**30).startswith("9999-12-31T")


@pytest.mark.parametrize("text", ["90m", " 90 min ", "1.5H", "1h30m", "5400s", "90 minutes ago", "-90m"])
def test_a_length_of_time_counts_back_from_now(text):
    assert parse_moment_ns(text, 6000 * NS_PER_SECOND) == 600 * NS_PER_SECOND


def test_a_length_can_count_ahead_and_a_date_stays_a_date():
    assert parse_moment_ns("7d", 1, ahead=True) == 7 * 86_400 * NS_PER_SECOND + 1
    assert parse_moment_ns("31 Jan 2026", 1) == parse_ns("2026-01-31")


@pytest.mark.parametrize(("text", "cause"), [("6M", "months"), ("7", "like 90m"), ("2 years", "like 30s")])
def test_an_unclear_length_is_refused(text, cause):
    with pytest.raises(FormatError, match=cause):
        parse_moment_ns(text, 0)
