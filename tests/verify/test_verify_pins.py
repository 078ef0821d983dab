import shutil

import pytest

from tests.verify.builder import EVENTS, STRANGER, Chain, busy_chain, check, hour, outcome, write

CONTROL = "sealtrail.control"


def says_tail_unproven(report):
    return any("tail is unproven" in line for line in report.unchecked)


def test_every_pin_ever_taken_agrees(tmp_path):
    chain = busy_chain(2).seal().seal(*[b"x"] * 11).seal()
    pins = [*map(chain.pin, range(5)), *map(chain.live_pin, range(18))]
    report = check(write(tmp_path, chain), pins=pins)
    assert (outcome(report), says_tail_unproven(report)) == (("intact",), False)


@pytest.mark.parametrize("last", [(b"record",), ()], ids=["with records", "empty"])
def test_a_cut_tail_shows_only_against_a_pin(tmp_path, last):
    chain = busy_chain(2)
    write(tmp_path, chain)
    pin = chain.seal(*last).pin()
    assert outcome(check(tmp_path, pins=[pin])) == ("incomplete", "pin-beyond")
    unpinned = check(tmp_path)
    assert (unpinned.verdict, says_tail_unproven(unpinned)) == ("intact", True)


@pytest.mark.parametrize("removed", [f"{EVENTS}/00000", f"{EVENTS}/00001", EVENTS, CONTROL, ""])
def test_a_whole_partition_or_topic_or_everything_removed(tmp_path, removed):
    topics = (EVENTS, CONTROL)
    chains = [busy_chain(2, number, partition_count=2, topics=topics) for number in range(2)]
    chains.append(busy_chain(2, topic=CONTROL, content="control", topics=topics))
    pins = [chain.pin() for chain in chains]
    assert check(write(tmp_path, *chains), pins=pins).verdict == "intact"
    for kind in ("manifests", "segments"):
        shutil.rmtree(tmp_path / kind / removed)
    noticed = "uncovered" if removed else "nothing"
    assert outcome(check(tmp_path)) == ("incomplete", noticed)
    assert set(outcome(check(tmp_path, pins=pins))) == {"incomplete", "pin-beyond", noticed}


def test_a_partition_without_a_pin_is_named(tmp_path):
    chains = [busy_chain(1, number, partition_count=2) for number in range(2)]
    report = check(write(tmp_path, *chains), pins=[chains[0].pin()])
    assert f"With no pin the tail is unproven in {EVENTS}[1]." in report.unchecked


def test_history_rewritten_by_a_thief_of_the_key_conflicts_with_every_pin(tmp_path):
    honest = busy_chain()
    assert check(write(tmp_path, busy_chain(6, word="forged"))).verdict == "intact"
    for pin in [*map(honest.pin, range(5)), *map(honest.live_pin, range(1, 16))]:
        assert outcome(check(tmp_path, pins=[pin])) == ("tampered", "pin-conflict")


def test_a_live_pin_in_mid_segment_holds_the_records_before_it_and_no_more(tmp_path):
    honest = busy_chain(1).seal(b"a", b"b", b"c")
    write(tmp_path, busy_chain(1).seal(b"a", b"forged", b"c"))
    assert check(tmp_path, pins=[honest.live_pin(4)]).verdict == "intact"
    assert outcome(check(tmp_path, pins=[honest.live_pin(5)])) == ("tampered", "pin-conflict")


def test_a_live_pin_of_records_not_yet_sealed(tmp_path):
    chain = busy_chain(1)
    write(tmp_path, chain)
    assert outcome(check(tmp_path, pins=[chain.seal(b"a").live_pin(4)])) == ("incomplete", "pin-beyond")


def test_a_live_pin_of_records_that_a_restart_abandoned(tmp_path):
    write(tmp_path, busy_chain(1).restart("loss", 1))
    report = check(tmp_path, pins=[busy_chain(1).seal(b"a").live_pin(4)])
    assert outcome(report) == ("incomplete", "declared-loss", "signed-then-lost")


def test_the_same_records_under_a_manifest_signed_again_with_a_shorter_lock(tmp_path):
    write(tmp_path, Chain().seal(b"a", forge=lambda m: {"retain_until": hour(48)}))
    report = check(tmp_path, pins=[Chain().seal(b"a").pin()], retain_days=None)
    assert outcome(report) == ("tampered", "pin-conflict")


@pytest.mark.parametrize("live", [False, True])
def test_a_thief_cannot_dodge_a_pin_by_calling_its_manifest_expired(tmp_path, live):
    honest, forged = busy_chain(), busy_chain(6, word="forged", start=hour(-10_000))
    write(tmp_path, forged.seal())
    for sequence in range(6):
        (tmp_path / forged[sequence].key).unlink()
    report = check(tmp_path, pins=[honest.live_pin(14) if live else honest.pin()])
    assert outcome(report) == ("incomplete", "pin-expired")


@pytest.mark.parametrize("damage", ["manifest", "segment"])
def test_damage_where_a_pin_points_is_reported_though_it_is_outside_the_range(tmp_path, damage):
    chain = busy_chain()
    (write(tmp_path, chain) / (chain[1].key if damage == "manifest" else chain[1].segment.key)).unlink()
    assert check(tmp_path, since=hour(3)).verdict == "intact"
    pin = chain.pin(1) if damage == "manifest" else chain.live_pin(4)
    assert outcome(check(tmp_path, since=hour(3), pins=[pin])) == ("tampered", "object-missing")


def test_a_pin_under_an_untrusted_key(tmp_path):
    report = check(write(tmp_path, busy_chain()), pins=[busy_chain(key=STRANGER).pin()])
    assert outcome(report) == ("tampered", "pin-invalid")


def test_a_later_pin_vouches_for_an_earlier_range(tmp_path):
    honest = busy_chain()
    write(tmp_path, honest, busy_chain(3, word="forged"))
    assert check(tmp_path, until=hour(1)).verdict == "intact"
    for pin in (honest.pin(), honest.live_pin(14)):
        assert "chain-broken" in outcome(check(tmp_path, until=hour(1), pins=[pin]))


def test_a_gap_between_the_range_and_its_pin(tmp_path):
    chain = busy_chain()
    (write(tmp_path, chain) / chain[3].key).unlink()
    assert outcome(check(tmp_path, until=hour(1), pins=[chain.pin()])) == ("tampered", "object-missing")
