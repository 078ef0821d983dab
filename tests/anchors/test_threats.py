"""What an operator who holds the sealer's key might try, and what `verify` says with no pin."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from sealtrail.archive.folder import FolderStore
from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time, to_ns
from sealtrail.chain.anchor import Leaf, TreeState, origin_of
from sealtrail.chain.excision import Excision, Target, format_excision
from sealtrail.chain.manifest import Previous
from sealtrail.verify import verify
from tests.anchors.site import ORIGIN, Site, following, ids, notes, store_anchor
from tests.support.notaries import StandInWitness
from tests.verify.builder import EVENTS, HOUR, KEY, NEXT_KEY, START, STRANGER, Chain, greeting, hour, outcome


def excise(site, at):
    file = format_excision(Excision(1, "act", "ann", "why", at, False, (Target(EVENTS, 0, 0, "0"),)))
    site.store.overwrite(file.key, file.data, hour(10_000))
    return file


def test_an_honest_archive_is_fixed_up_to_its_last_manifest(witness):
    site = Site(witness).run(3)
    report = site.verify()
    assert (outcome(report), notes(report)) == (("intact",), [])
    assert msgspec.to_builtins(report.fixed) == {
        "origin": ORIGIN,
        "fixed_until": "2026-01-01T03:00:30Z",
        "attested_at": "2026-01-01T03:01:30Z",
        "authorities": (),
        "witnesses": (witness.name,),
        "confirmed_by": (witness.name,),
        "anchored_manifests": 6,
        "unanchored_manifests": 0,
    }
    assert not any("tail is unproven" in line for line in report.unchecked)


def test_a_young_manifest_without_an_anchor_is_a_note_and_an_old_one_is_incomplete(witness):
    site = Site(witness).run(2).seal()
    report = site.wait(hours=23).verify()
    assert (outcome(report), notes(report)) == (("intact",), ["anchor-pending"])
    assert report.fixed.fixed_until == "2026-01-01T02:00:30Z"
    assert outcome(site.verify(allowance=timedelta(minutes=90))) == ("incomplete", "unanchored")
    assert outcome(site.wait(hours=1).verify()) == ("incomplete", "unanchored")


def test_an_archive_with_no_anchor_is_incomplete_however_young(witness):
    site = Site(witness).seal()
    assert outcome(site.verify()) == ("incomplete", "unanchored")
    site.anchorer().extend()  # an anchor that nobody attested is no better
    assert outcome(site.verify()) == ("incomplete", "unanchored")


def test_a_backdated_archive_is_anchored_late_by_one_finding_that_fits_no_other(witness):
    site = Site(witness).seal().seal().seal().wait(days=20)
    site.anchor(max_leaves=2)
    report = site.verify()
    assert [problem.kind for problem in report.problems] == ["anchored-late"]
    assert report.fixed.attested_at == format_time(site.now)
    assert site.verify(accepted=ids(report)).verdict == "intact"
    with StandInWitness() as reset:
        other = Site(reset, word="forged").seal().seal().seal().wait(days=20)
        other.anchor()
        assert outcome(other.verify(accepted=ids(report))) == ("incomplete", "anchored-late")


def test_an_accepted_first_anchoring_stays_accepted_as_the_archive_grows(witness):
    site = Site(witness, partitions=1)
    for _ in range(30):
        site.seal()
    site.anchor()
    report = site.verify()
    assert outcome(report) == ("incomplete", "anchored-late")
    assert site.run(2).verify(accepted=ids(report)).verdict == "intact"
    assert site.verify(accepted=ids(report), until=hour(2)).verdict == "intact"


def test_old_events_under_an_honest_sealing_date_are_late_too(witness):
    site, today = Site(witness, partitions=1), START + timedelta(days=300)
    dates = {"sealed_at": today, "retain_until": today + timedelta(days=31)}
    site.upload(Chain().seal(forge=lambda _: dates))
    site.now = today
    site.anchor()
    report = site.verify()
    assert (outcome(report), notes(report)) == (("incomplete", "anchored-late"), ["sealed-late"])


def test_old_records_in_a_new_period_are_late_too(witness):
    site = Site(witness, partitions=1).wait(hours=1, minutes=1)
    site.upload(Chain().seal({"value": greeting("old"), "time_ms": to_ns(hour(-500)) // 10**6}))
    site.anchor()
    assert outcome(site.verify()) == ("incomplete", "anchored-late")


def test_a_rewritten_history_under_the_old_anchors_is_tampered_for_good(witness):
    honest, forged = Site(witness).run(2), Site(witness, word="forged").seal().seal()
    forged.copy_from(honest, "anchors/")
    report = forged.verify()
    assert outcome(report) == ("tampered", "anchor-conflict")
    assert forged.verify(accepted=ids(report)).verdict == "tampered"


def test_a_rewritten_manifest_between_the_ends_is_found(witness):
    honest, forged = Site(witness).run(3), Site(witness, word="forged").seal().seal().seal()
    honest.remove("/00000/", "000000000001")
    honest.copy_from(forged, "/00000/", "000000000001")
    assert "anchor-conflict" in outcome(honest.verify())


def test_a_partition_that_was_rewritten_to_leave_the_range_is_found(witness):
    site = Site(witness).run(3)
    site.remove("/00001/")
    site.upload(Chain(1, start=hour(2), partition_count=2).seal().seal().seal())
    assert "anchor-conflict" in outcome(site.verify(until=hour(1)))


def test_old_attestations_do_not_date_a_rewritten_log(witness):
    honest, forged = Site(witness).run(1), Site(witness, word="forged").seal()
    forged.anchorer().extend()
    forged.copy_from(honest, "attestations/")
    witness.down = True
    assert outcome(forged.verify()) == ("incomplete", "unanchored")


def test_a_fork_of_a_size_that_the_witness_never_saw_is_found(witness):
    Site(witness, partitions=3).run(1)
    fork = Site(witness, word="forged").seal().seal()
    fork.anchorer().extend()
    assert "anchor-conflict" in outcome(fork.verify())


def test_two_histories_in_one_witnessed_log_are_found_whatever_the_range(witness):
    site = Site(witness).run(3)
    second = store_anchor(site, following(site.log.head(), Leaf("ab" * 32, Partition(EVENTS, 0), 1)))
    assert site.attest(second) == [None]  # a witness sees only that the log grows
    assert outcome(site.verify(until=hour(1))) == ("tampered", "anchor-conflict")


def test_an_anchor_that_starts_from_another_tree_breaks_the_log(witness):
    site, other = Site(witness).run(1), Site(word="forged").seal()
    start = TreeState.of(other.anchorer().extend().head.end)
    store_anchor(site, following(site.log.head(), Leaf("ab" * 32), start=start))
    assert "chain-broken" in outcome(site.verify())


def test_a_second_log_under_another_origin_counts_for_nothing(witness):
    site = Site(witness).seal()
    witness.register("example.com/second", KEY.public.format())
    site.anchor(origin="example.com/second")
    assert outcome(site.verify()) == ("incomplete", "unanchored")
    assert outcome(site.verify(origin="example.com/second")) == ("intact",)


def test_a_rotation_keeps_the_log_and_offers_no_second_origin(witness):
    keyring = [replace(NEXT_KEY.public, from_ns=to_ns(hour(2))), replace(KEY.public, until_ns=to_ns(hour(2)))]
    site, second = Site(witness).run(1), Site(witness).seal()
    for one in (site, second):
        one.key, one.keyring = NEXT_KEY, keyring
    for origin in (ORIGIN, origin_of(NEXT_KEY.public)):
        witness.register(origin, NEXT_KEY.public.format())
    assert outcome(site.run(2).verify()) == ("intact",)
    assert second.seal().anchor(origin=origin_of(NEXT_KEY.public)) == [None]
    assert outcome(second.verify()) == ("incomplete", "unanchored")
    second.keyring = [KEY.public, NEXT_KEY.public]
    assert any("which came first" in line for line in second.verify().unchecked)


def test_a_dropped_partition_is_missing_though_no_manifest_counts_it(witness):
    site = Site(witness, partitions=1)
    site.chains.append(Chain(topic="sealtrail.other"))
    site.run(2).remove("sealtrail.other")
    assert verify(site.open()).verdict == "intact"
    assert outcome(site.verify()) == ("tampered", "object-missing")


def test_a_tail_cut_from_under_its_anchor_is_missing(witness):
    site = Site(witness).run(3)
    site.remove(EVENTS, "000000000002")
    assert verify(site.open()).verdict == "intact"
    assert outcome(site.verify()) == ("tampered", "object-missing")


def test_a_witness_that_cannot_be_asked_is_named_and_the_tail_stays_unproven(witness):
    site = Site(witness).run(3)
    site.remove("000000000002")
    assert outcome(site.verify()) == ("incomplete", "witness-ahead")
    witness.down = True
    report = site.verify()
    assert (report.verdict, report.fixed.confirmed_by) == ("intact", ())
    assert f"The witness {witness.name} could not be asked: it answered HTTP 503." in report.unchecked
    assert any("tail is unproven" in line for line in report.unchecked)


def test_a_replayed_answer_does_not_prove_the_tail(witness):
    site = Site(witness).run(1)
    archive = site.wait(hours=2).open()
    witness.now -= 2 * HOUR
    assert verify(archive, trust=site.trust()).fixed.confirmed_by == ()


def test_anchoring_during_a_check_is_no_cut_tail(witness, monkeypatch):
    site, answer = Site(witness).run(1), witness.answer

    def after_an_anchorer(body):
        head = site.seal().anchorer().extend().head
        witness.seen[ORIGIN] = head.end.size, head.end.root
        monkeypatch.undo()
        return answer(body)

    monkeypatch.setattr(witness, "answer", after_an_anchorer)
    report = site.verify()
    assert (report.verdict, report.fixed.confirmed_by) == ("intact", (witness.name,))


def test_a_quorum_dates_an_anchor_when_its_last_needed_member_does(witness):
    with StandInWitness("w2") as second, StandInWitness("w3") as third:
        site = Site(witness, second, third, threshold=2)
        second.down = third.down = True
        assert outcome(site.run(1).verify()) == ("incomplete", "unanchored")
        second.down = False
        site.wait(hours=30).anchor()
        assert outcome(site.verify()) == ("incomplete", "anchored-late")
        assert outcome(site.verify(allowance=timedelta(hours=31))) == ("intact",)


def test_an_excision_is_anchored_once_and_cannot_vanish_or_be_backdated(witness):
    site = Site(witness).run(1)
    file = excise(site, site.now)
    site.run(3)
    assert site.log.head().end.size == 8 + 1
    assert not {"anchored-late", "unanchored", "object-missing"} & set(outcome(site.verify()))
    excise(site, hour(-100))
    assert "unanchored" in outcome(site.verify())
    assert "anchored-late" in outcome(site.run(1).verify())
    site.remove(file.key)
    assert file.key in [
        problem.object for problem in site.verify().problems if problem.kind == "object-missing"
    ]


@pytest.mark.parametrize("sequence", [0, 1])
def test_a_removed_anchor_is_missing(witness, sequence):
    site = Site(witness).run(3)
    site.remove(f"anchors/log/{sequence:012d}")
    assert outcome(site.verify()) == ("tampered", "object-missing")


def test_the_sealers_dates_cannot_excuse_a_missing_anchor(witness):
    site = Site(witness).run(1)
    head, newer = site.log.head(), site.seal().chains
    leaves = [Leaf(chain.signed[1].sha256, chain[1].partition, 1) for chain in newer]
    site.attest(
        store_anchor(site, following(head, *leaves, previous=Previous(head.sha256, hour(-999), hour(-9))))
    )
    site.remove("anchors/log/000000000000")
    assert outcome(site.verify(since=hour(1))) == ("incomplete", "retention-unknown")


def test_anchors_expire_with_their_manifests_and_anchoring_goes_on(witness):
    site = Site(witness).run(4)
    site.now = hour(30 * 24 + 2.5)
    site.remove("anchors/", "000000000000")
    for part in ("anchors/", EVENTS):
        site.remove(part, "000000000001")
    report = site.verify()  # the first manifests are still there, as under a legal hold
    assert (outcome(report), notes(report)) == (("intact",), ["anchor-expired", "expired"])
    assert (site.seal().anchor(), site.log.head().end.size) == ([None], 10)


@pytest.mark.parametrize("part", ["anchors/log/", "anchors/attestations/"])
def test_an_anchor_or_attestation_must_be_locked_and_never_hidden_or_overwritten(witness, part):
    site = Site(witness).run(1)
    [key] = site.keys(part)
    data = site.store.entries[key][0][1].data
    site.store.hide(key)
    assert outcome(site.verify()) == ("tampered", "object-hidden")
    site.remove(key)
    site.store.overwrite(key, data)
    assert outcome(site.verify()) == ("tampered", "lock-absent")
    site.store.overwrite(key, b"other")
    assert outcome(site.verify()) == ("tampered", "foreign-version", "lock-absent")


def test_a_strangers_anchor_is_a_foreign_version(witness):
    site = Site(witness).run(1)
    store_anchor(site, following(site.log.head(), Leaf("ab" * 32), key=STRANGER))
    assert outcome(site.verify()) == ("tampered", "foreign-version")


def test_a_changed_bit_in_an_anchor_or_attestation_is_tampering(witness, tmp_path):
    site = Site(witness, partitions=1).run(1)
    site.policy = replace(
        site.policy, witnesses={n: replace(w, url=None) for n, w in site.policy.witnesses.items()}
    )
    folder = FolderStore(site.download(tmp_path))
    assert site.verify(store=folder).verdict == "intact"
    for path in (tmp_path / key for key in site.keys("anchors/")):
        data = path.read_bytes()
        for at in range(0, len(data), 7):
            path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            assert site.verify(store=folder).verdict == "tampered", (path, at)
        path.write_bytes(data)


def test_without_roots_or_witnesses_the_anchors_are_named_as_not_checked(witness):
    report = verify(Site(witness).run(1).open())
    assert (report.verdict, report.fixed) == ("intact", None)
    assert any("--tsa-root" in line for line in report.unchecked)
