"""Time ranges, key rotation, expiry and accepted findings."""

from dataclasses import replace

import pytest

from tests.verify.builder import (
    KEY,
    NEXT_KEY,
    RETAIN_DAYS,
    busy_chain,
    check,
    hour,
    objects_of,
    outcome,
    pack,
    write,
)

ROTATED = [replace(KEY.public, until_ns=int(hour(3).timestamp()) * 10**9), NEXT_KEY.public]
EXPIRY = 24 * RETAIN_DAYS


def rotated_chain():
    chain = busy_chain(2)
    chain.key = NEXT_KEY
    return chain.seal(b"a").seal(b"b")


def remove(folder, *manifests):
    for manifest in manifests:
        (folder / manifest.key).unlink()
        (folder / manifest.segment.key).unlink()


def ids(report):
    return {problem.id for problem in report.problems}


@pytest.mark.parametrize(
    ("since", "until", "records"),
    [(0, 1, 3), (0, 2, 6), (0, 3, 7), (1, 4, 5), (2, 4, 2), (1.5, 2.5, 4), (-50, 4, 8)],
)
def test_ranges_on_either_side_of_a_rotation(tmp_path, since, until, records):
    chain = rotated_chain()
    pins = [chain.pin(0), chain.pin()]
    report = check(write(tmp_path, chain), keys=ROTATED, pins=pins, since=hour(since), until=hour(until))
    assert (outcome(report), report.records) == (("intact",), records)


def test_a_retired_key_signs_nothing_more(tmp_path):
    report = check(write(tmp_path, busy_chain(3)), keys=ROTATED)
    assert (outcome(report), report.records) == (("tampered", "foreign-version"), 6)
    assert "was not valid at the time" in report.problems[0].message


def test_a_retired_key_cannot_backdate_its_way_onto_the_chain(tmp_path):
    chain = rotated_chain()
    chain.key = KEY
    write(tmp_path, chain.seal(b"forged", forge=lambda m: {"sealed_at": hour(2)}))
    assert outcome(check(tmp_path, keys=ROTATED)) == ("tampered", "manifest-wrong")


@pytest.mark.parametrize("key", [KEY, NEXT_KEY], ids=["old", "new"])
def test_one_key_of_a_rotation_is_not_enough(tmp_path, key):
    assert check(write(tmp_path, rotated_chain()), keys=[key.public]).verdict == "tampered"


@pytest.mark.parametrize(("since", "until"), [(2, 2), (2.5, 2.5), (-9, -8), (8, 9)])
def test_an_empty_range_says_that_nothing_was_checked(tmp_path, since, until):
    report = check(write(tmp_path, busy_chain()), since=hour(since), until=hour(until))
    assert (outcome(report), report.records) == (("incomplete", "nothing"), 0)


@pytest.mark.parametrize("sequence", range(5))
def test_a_removed_hour_fails_every_range_that_holds_it(tmp_path, sequence):
    chain = busy_chain()
    remove(write(tmp_path, chain), chain[sequence])
    for since in range(sequence + 1):
        for until in range(sequence + 1, 6):
            assert check(tmp_path, since=hour(since), until=hour(until)).verdict != "intact"


def test_damage_outside_the_range_does_not_count(tmp_path):
    chain = busy_chain()
    remove(write(tmp_path, chain), chain[0], chain[4])
    assert outcome(check(tmp_path, since=hour(2), until=hour(3))) == ("intact",)


def test_a_late_record_brings_the_next_period_into_the_range(tmp_path):
    chain = busy_chain(1).seal({"time_ms": int(hour(0.9).timestamp() * 1000)}).seal(b"later")
    assert check(write(tmp_path, chain), until=hour(1)).records == 4


def test_a_range_past_the_archive_is_uncovered_unless_it_ends_in_the_open_period(tmp_path):
    write(tmp_path, busy_chain())
    assert outcome(check(tmp_path, until=hour(5.5))) == ("incomplete", "uncovered")
    report = check(tmp_path, until=hour(5.5), now=hour(5.6))
    assert (report.verdict, [note.kind for note in report.notes]) == ("intact", ["open-period"])


@pytest.mark.parametrize(("hours", "expected"), [(4, ("intact",)), (3, ("incomplete", "uncovered"))])
def test_a_partition_may_be_one_period_behind(tmp_path, hours, expected):
    write(tmp_path, busy_chain(5, 0, partition_count=2), busy_chain(hours, 1, partition_count=2))
    assert outcome(check(tmp_path)) == expected


@pytest.mark.parametrize(
    ("now", "retain_days", "expected"),
    [
        (EXPIRY + 2.1, RETAIN_DAYS, ("intact",)),
        (EXPIRY + 1.9, RETAIN_DAYS, ("tampered", "object-missing")),
        (EXPIRY + 2.1, RETAIN_DAYS + 1, ("tampered", "object-missing", "retention-short")),
        (EXPIRY + 2.1, None, ("incomplete", "retention-unknown")),
    ],
    ids=["after retention", "before it", "before the auditor's", "on the sealer's word"],
)
def test_the_oldest_objects_deleted(tmp_path, now, retain_days, expected):
    chain = busy_chain()
    remove(write(tmp_path, chain), chain[0], chain[1])
    report = check(tmp_path, now=hour(now), retain_days=retain_days, pins=[chain.pin()])
    assert (outcome(report), report.records) == (expected, 9)
    assert ("expired" in [note.kind for note in report.notes]) == (expected == ("intact",))


def test_expiry_in_any_order_is_a_note_but_excuses_nothing_newer(tmp_path):
    chain = busy_chain()
    write(tmp_path, chain)
    (tmp_path / chain[0].segment.key).unlink()
    (tmp_path / chain[1].key).unlink()
    assert outcome(check(tmp_path, now=hour(EXPIRY + 2.1))) == ("intact",)
    (tmp_path / chain[2].segment.key).unlink()
    assert objects_of(check(tmp_path, now=hour(EXPIRY + 2.1)), "object-missing") == [chain[2].segment.key]


def test_an_altered_segment_is_tampered_even_past_its_retention(tmp_path):
    chain = busy_chain()
    (write(tmp_path, chain) / chain[0].segment.key).write_bytes(b"")
    assert outcome(check(tmp_path, now=hour(2 * EXPIRY))) == ("tampered", "object-altered")


def test_an_accepted_finding_is_still_listed_and_covers_no_other(tmp_path):
    chain = busy_chain(1).restart("loss", 2)
    accepted = ids(check(write(tmp_path, chain)))
    report = check(tmp_path, accepted_ids=accepted)
    assert (report.verdict, [finding.kind for finding in report.accepted]) == ("intact", ["declared-loss"])
    write(tmp_path, chain.restart("loss", 2))
    assert objects_of(check(tmp_path, accepted_ids=accepted), "declared-loss") == [chain[2].key]


def test_accepted_junk_does_not_cover_other_junk_at_its_key(tmp_path):
    chain = busy_chain(1)
    junk = write(tmp_path, chain) / chain.seal()[1].key
    junk.write_bytes(b"explained")
    accepted = ids(check(tmp_path))
    assert check(tmp_path, accepted_ids=accepted).verdict == "intact"
    junk.write_bytes(b"unexplained")
    assert check(tmp_path, accepted_ids=accepted).verdict == "tampered"


def test_an_altered_record_can_never_be_accepted(tmp_path):
    chain = busy_chain(1)
    entries = [(record._replace(key=b"other"), link) for record, link in chain.entries[0]]
    write(tmp_path, chain)
    (tmp_path / chain[0].segment.key).write_bytes(pack(bytes.fromhex(chain[0].start.link), entries))
    report = check(tmp_path, accepted_ids=ids(check(tmp_path)))
    assert (outcome(report), report.accepted) == (("tampered", "object-altered", "record-altered"), [])


def test_a_rewritten_history_or_an_empty_archive_can_never_be_accepted(tmp_path):
    assert check(tmp_path, accepted_ids=ids(check(tmp_path))).verdict == "incomplete"
    pins = [busy_chain().pin()]
    write(tmp_path, busy_chain(word="forged"))
    assert check(tmp_path, pins=pins, accepted_ids=ids(check(tmp_path, pins=pins))).verdict == "tampered"
