"""What somebody who holds the signing key might sign, with no pin to contradict it."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from sealtrail.archive.folder import FolderStore
from sealtrail.chain import names
from sealtrail.chain.manifest import ChainState, LastRecord, Offsets, Period, Previous, RecordTimes, Restart
from sealtrail.errors import ConfigError
from sealtrail.reader.archive import Archive
from tests.verify.builder import HOUR, KEY, Chain, busy_chain, check, greeting, hour, outcome, write

ZEROS = "0" * 64
LONG_AGO = Previous(ZEROS, hour(-10_000), hour(-9_000))

LIES = {
    "an offset unaccounted for": lambda m: {"offsets": replace(m.offsets, end=m.offsets.end + 1)},
    "offsets skipped": lambda m: {"offsets": Offsets(m.offsets.start + 1, m.offsets.end + 1)},
    "a loss with no new generation": lambda m: {"offsets": Offsets(6, 9, lost=1)},
    "fewer records": lambda m: {"record_count": 1, "offsets": replace(m.offsets, undelivered=1)},
    "records but no segment": lambda m: {"segment": None},
    "another last link": lambda m: {"end": replace(m.end, link=ZEROS)},
    "another tree": lambda m: {"end": replace(m.end, frontier=(ZEROS,))},
    "another first link": lambda m: {"start": replace(m.start, link=ZEROS)},
    "other record times": lambda m: {"record_times": RecordTimes(0, 1)},
    "another last record": lambda m: {"last_record": LastRecord(7, ZEROS)},
    "another unpacked size": lambda m: {"segment": replace(m.segment, unpacked_size=2**62)},
    "another topic id": lambda m: {"log": replace(m.log, topic_id="other")},
    "a silent new generation": lambda m: {"log": replace(m.log, generation=1)},
    "a restart that holds records": lambda m: {"restart": Restart("loss", None)},
    "other content": lambda m: {"content": "alerts"},
    "coverage of the future": lambda m: {"covered_until": m.covered_until + HOUR},
    "sealed before its period ended": lambda m: {"sealed_at": m.period.start},
    "its predecessor's dates": lambda m: {"previous": replace(m.previous, retain_until=hour(3))},
    "a schema under another's prefix": lambda m: {"schemas": (replace(m.schemas[0], prefix="c301"),)},
    "a schema under another key": lambda m: {"schemas": (replace(m.schemas[0], key="elsewhere"),)},
}
LIES_ABOUT_SILENCE = {
    "an hour left out": lambda m: {"period": Period(m.period.end, m.period.end + HOUR)},
    "coverage that goes back": lambda m: {"period": Period(hour(0), hour(3)), "covered_until": hour(1)},
    "a chain that starts again": lambda m: dict.fromkeys(("start", "end"), ChainState.first(m.log)),
    "a link that moves": lambda m: {"end": replace(m.end, link=ZEROS)},
    "a last record that moves": lambda m: {"last_record": LastRecord(0, ZEROS)},
    "no retention": lambda m: {"retain_until": m.sealed_at},
}


@pytest.mark.parametrize("lie", LIES)
def test_a_signed_lie_about_a_segment(tmp_path, lie):
    chain = busy_chain(2).seal(greeting("a"), greeting("b"), forge=LIES[lie])
    report = check(write(tmp_path, chain))
    assert report.verdict == "tampered"
    assert "manifest-wrong" in outcome(report)


@pytest.mark.parametrize("lie", LIES_ABOUT_SILENCE)
def test_a_signed_lie_about_an_empty_period(tmp_path, lie):
    chain = busy_chain(2).seal(forge=LIES_ABOUT_SILENCE[lie])
    assert outcome(check(write(tmp_path, chain), retain_days=None)) == ("tampered", "manifest-wrong")


def wrong_about(report):
    return " ".join(problem.message for problem in report.problems if problem.kind == "manifest-wrong")


@pytest.mark.parametrize(
    ("lie", "named"),
    [
        (LIES["fewer records"], "its record count"),
        (LIES["fewer records"], "number of records"),
        (LIES["offsets skipped"], "the offset it starts from"),
        (
            lambda m: {"segment": replace(m.segment, key=m.segment.key.replace("/02/", "/03/"))},
            "segment's key",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lie_that_two_checks_would_catch_is_caught_by_each(tmp_path, lie, named):
    chain = busy_chain(2).seal(greeting("a"), greeting("b"), forge=lie)
    assert named in wrong_about(check(write(tmp_path, chain)))


def test_a_later_manifest_that_names_no_predecessor(tmp_path):
    chain = Chain().seal(forge=lambda m: {"sequence": 9})
    assert "being the first" in wrong_about(check(write(tmp_path, chain)))


def test_a_first_link_that_does_not_come_from_the_log(tmp_path):
    other = ChainState.first(Chain(topic="other").log)
    chain = Chain().seal(forge=lambda m: {"start": other, "end": other})
    assert "the first link" in wrong_about(check(write(tmp_path, chain)))


def test_a_period_that_ends_before_the_last_one_did(tmp_path):
    chain = Chain().seal(forge=lambda m: {"period": Period(hour(0), hour(3))})
    chain.seal(forge=lambda m: {"period": Period(hour(1), hour(2)), "covered_until": hour(2)})
    assert "the time it starts from" in wrong_about(check(write(tmp_path, chain)))


@pytest.mark.parametrize(
    ("segment", "verdict"),
    [
        (lambda honest: honest.replace(b"sealtrail", b"sealtrain", 1), ("tampered", "manifest-wrong")),
        (lambda honest: honest[:-20], ("tampered", "object-altered")),
    ],
    ids=["another Avro schema", "cut short"],
)
def test_a_signed_segment_that_other_readers_would_read_differently(tmp_path, segment, verdict):
    honest = Chain().seal(b"a")
    data, _ = honest.objects[honest[0].segment.key]
    report = check(write(tmp_path, Chain().seal(b"a", segment=segment(data))))
    assert (outcome(report), report.records) == (verdict, 0)


def test_a_topic_on_the_producers_clock_is_noted(tmp_path):
    chain = Chain().seal(b"a", forge=lambda m: {"timestamp_type": "CreateTime"})
    assert "topic-settings" in [note.kind for note in check(write(tmp_path, chain)).notes]


@pytest.mark.parametrize("offsets", [(1, 0), (0, 0), (0, 2), (-1, 1)], ids=str)
def test_signed_records_out_of_order_or_range(tmp_path, offsets):
    chain = Chain().seal(*({"offset": offset} for offset in offsets))
    assert outcome(check(write(tmp_path, chain))) == ("tampered", "manifest-wrong")


def test_a_first_manifest_that_starts_after_offset_zero(tmp_path):
    chain = Chain().seal(forge=lambda m: {"offsets": Offsets(5, 5)})
    assert outcome(check(write(tmp_path, chain))) == ("tampered", "manifest-wrong")


def test_a_manifest_that_names_another_predecessor(tmp_path):
    chain = busy_chain(2).seal(forge=lambda m: {"previous": replace(m.previous, sha256=ZEROS)})
    assert outcome(check(write(tmp_path, chain))) == ("tampered", "chain-broken")


def test_recent_hours_passed_off_as_expired(tmp_path):
    chain = Chain().seal(forge=lambda m: {"sequence": 9, "previous": LONG_AGO})
    assert outcome(check(write(tmp_path, chain))) == ("tampered", "manifest-wrong")


def test_a_backdated_chain_attached_after_a_gap_that_it_calls_expired(tmp_path):
    """The way for the thief of a retired key to add records."""
    forged = Chain(start=hour(-10_001)).seal(forge=lambda m: {"sequence": 9, "previous": LONG_AGO})
    report = check(write(tmp_path, busy_chain(), forged.seal(b"forged")))
    assert outcome(report) == ("tampered", "manifest-wrong")


def test_a_segment_key_that_leads_out_of_the_folder_is_not_read(tmp_path):
    chain = Chain().seal(b"a", forge=lambda m: {"segment": replace(m.segment, key="../outside")})
    data, _ = next(iter(chain.objects.values()))
    (tmp_path / "outside").write_bytes(data)
    report = check(write(tmp_path / "archive", chain))
    assert (report.verdict, report.records) == ("tampered", 0)


@pytest.mark.parametrize("moment", [datetime.min, datetime.max], ids=["year 1", "year 9999"])
@pytest.mark.parametrize("field", ["covered_until", "sealed_at", "retain_until"])
def test_dates_at_the_ends_of_the_calendar_do_not_crash(tmp_path, field, moment):
    chain = Chain().seal(greeting("a"), forge=lambda m: {field: moment.replace(tzinfo=UTC)})
    assert check(write(tmp_path, chain)).verdict == "tampered"


def test_the_largest_sequence_number_does_not_take_for_ever(tmp_path):
    chain = busy_chain(1).seal(forge=lambda m: {"sequence": names.MAX_SEQUENCE - 1})
    report = check(write(tmp_path, chain))
    assert (outcome(report), len(report.problems)) == (("tampered", "object-missing"), 101)


def test_a_shorter_lock_than_the_auditor_expects(tmp_path):
    chain = Chain().seal(forge=lambda m: {"retain_until": m.sealed_at + timedelta(days=2)})
    assert outcome(check(write(tmp_path, chain))) == ("incomplete", "retention-short")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ConfigError, match="Upgrade"):
        check(write(tmp_path, Chain().seal(forge=lambda m: {"format": 3})))


@pytest.mark.parametrize(
    ("reason", "lost", "kind"),
    [
        ("loss", 4, "declared-loss"),
        ("checkpoint", 0, "new-generation"),
        ("truncated", 0, "new-generation"),
        ("recreated", 0, "new-generation"),
    ],
)
def test_an_honest_restart_is_incomplete(tmp_path, reason, lost, kind):
    report = check(write(tmp_path, busy_chain(2).restart(reason, lost).seal(b"after")))
    assert (outcome(report), report.records) == (("incomplete", kind), 7)


def test_offsets_that_compaction_may_have_removed_are_incomplete(tmp_path):
    chain = Chain().seal(b"a", undelivered=2, forge=lambda m: {"cleanup_policy": "compact"})
    assert outcome(check(write(tmp_path, chain))) == ("incomplete", "compacted")


def test_the_reader_hands_out_no_record_of_a_manifest_that_lies(tmp_path):
    chain = busy_chain(1).seal(b"backdated", forge=lambda m: {"sealed_at": hour(0)})
    archive = Archive(FolderStore(write(tmp_path, chain)), [KEY.public], now=hour(24))
    offsets = [entry.record.offset for sealed in archive.manifests() for entry in archive.records(sealed)]
    assert (offsets, archive.report.verdict) == ([0, 1, 2], "tampered")
