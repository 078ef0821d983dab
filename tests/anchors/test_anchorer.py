import random

import pytest

from sealtrail.chain.anchor import Leaf
from sealtrail.errors import ConfigError, UnavailableError
from tests.anchors.site import ORIGIN, Site
from tests.verify.builder import KEY, NEXT_KEY, STRANGER, Chain, outcome


@pytest.mark.parametrize("partitions", [1, 40])
def test_each_notary_gets_one_request_whatever_the_partitions(witness, authority, partitions):
    site = Site(witness, authority=authority, partitions=partitions).run(2)
    assert (witness.requests, authority.requests, site.log.head().end.size) == (2, 2, 2 * partitions)
    written = len(site.store.keys)
    assert site.anchor() == [None, None]  # nothing is new
    assert (witness.requests, authority.requests, len(site.store.keys)) == (2, 2, written)


def test_a_rounds_work_follows_what_is_new_and_not_the_archives_age(witness):
    site, costs = Site(witness, partitions=4), []
    for hours in (4, 60):
        for _ in range(hours):
            site.seal().anchorer().extend()
        site.anchor()
        before = site.seal().store.requests
        site.anchor()
        costs.append(site.store.requests - before)
    assert costs[1] < costs[0] + 30  # finding the head takes a few more probes


def test_an_outage_is_made_up_for_by_one_request(witness):
    site = Site(witness).run(1)
    witness.down = True
    assert [site.seal().anchor() for _ in range(3)] == [["answered HTTP 503"]] * 3
    witness.down, before = False, witness.requests
    assert (site.anchor(), witness.requests - before) == ([None], 1)
    assert site.verify().fixed.anchored_manifests == 8


def test_an_old_archive_is_anchored_in_batches_from_its_first_manifest_left(witness):
    site = Site(witness, partitions=3)
    for _ in range(6):
        site.seal()
    site.remove("manifests/", "000000000000")
    assert (site.anchor(max_leaves=2), witness.requests) == ([None], 1)
    head = site.log.head()
    assert (head.end.size, [leaf.sequence for leaf in head.newest_leaves.values()]) == (15, [5, 5, 5])


@pytest.mark.parametrize("seed", range(8))
def test_racing_anchorers_show_a_witness_one_history(witness, seed):
    """A rival runs a whole round between any two of the store's calls. Some writes lose their reply."""
    site, dice, answers, depth = Site(witness).run(1), random.Random(seed), [], []
    put, answer = site.store.put, witness.answer
    witness.answer = lambda body: answers.append(answer(body)) or answers[-1]

    def racing_put(key, data, **options):
        if key.startswith("anchors/log/") and len(depth) < 2 and dice.random() < 0.7:
            depth.append(key)
            site.seal([dice.choice(site.chains)]).anchor()
            if dice.random() < 0.5:
                site.store.hide(key)  # this lets the loser's write in
        done = put(key, data, **options)
        if key.startswith("anchors/log/") and options["over"] is None and dice.random() < 0.3:
            raise UnavailableError("The reply was lost.")
        return done

    site.store.put = racing_put
    for _ in range(3):
        assert site.seal().anchor() == [None]
        depth.clear()
    head = site.log.head()
    assert {status for status, _ in answers} <= {200, 409}
    assert witness.seen[ORIGIN] == (head.end.size, head.end.root)
    assert head.end.size == sum(len(chain.signed) for chain in site.chains)
    assert set(outcome(site.verify())[1:]) <= {"object-hidden", "foreign-version", "uncovered"}


def test_junk_at_the_next_key_is_written_over_and_a_planted_attestation_fools_nobody(witness):
    site = Site(witness).run(1)
    [old] = site.keys("attestations/")
    site.store.overwrite(site.log.key(1), b"junk")
    site.store.overwrite(old.replace("000000000000", "000000000001", 1), site.store.entries[old][0][1].data)
    report = site.run(1).verify()
    assert (outcome(report), report.fixed.anchored_manifests) == (("tampered", "foreign-version"), 4)


def test_a_manifest_under_an_unknown_key_waits_and_holds_up_no_other_partition():
    site = Site().seal()
    site.key = NEXT_KEY
    site.seal(site.chains[:1]).key = KEY
    extended = site.seal().anchorer().extend()
    assert (extended.new_leaves, len(extended.paused)) == (3, 1)
    site.keyring.append(NEXT_KEY.public)
    assert site.anchorer().extend().head.leaves == [
        Leaf(signed.sha256, signed.manifest.partition, signed.sequence)
        for signed in site.chains[0].signed[1:]
    ]


def test_the_leaf_is_of_the_winner_and_not_of_a_later_version():
    site = Site(partitions=1).seal()
    site.store.overwrite(site.chains[0][0].key, Chain().seal(b"other").signed[0].data)
    assert site.anchorer().extend().head.leaves[0].sha256 == site.chains[0].signed[0].sha256


def test_a_log_keeps_its_origin_and_an_unlisted_key_signs_nothing():
    site = Site().seal()
    with pytest.raises(ConfigError, match="not listed as valid"):
        site.anchorer(key=STRANGER).extend()
    site.anchorer().extend()
    with pytest.raises(ConfigError, match="keeps it"):
        site.anchorer(origin="example.com/other").extend()
