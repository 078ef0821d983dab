"""What a witness must do. `make test` holds the stand-in to it, and `make interop` litewitness."""

from datetime import UTC, datetime, timedelta

import pytest

from sealtrail.notaries.web import NotaryError
from sealtrail.notaries.witnesses import (
    ForkError,
    OtherSizeError,
    registered_key,
    request_cosignature,
    witness_address,
)
from tests.anchors.site import ORIGIN, Site
from tests.verify.builder import KEY, NEXT_KEY, outcome


def recent_site(witness, **options):
    return Site(witness, start=datetime.now(UTC).replace(microsecond=0) - timedelta(hours=6), **options)


def ask(site, anchor, old_size, proof=()):
    [witness] = site.policy.witnesses.values()
    return request_cosignature(
        witness, witness_address(witness, 10), anchor.note, site.keyring, old_size, proof
    )


class WitnessContract:
    def test_it_cosigns_a_growing_log_and_confirms_its_end(self, witness):
        report = recent_site(witness).run(3).verify()
        assert outcome(report) == ("intact",)
        assert (report.fixed.anchored_manifests, report.fixed.confirmed_by) == (6, (witness.name,))

    def test_it_cosigns_with_its_own_time(self, witness):
        site = recent_site(witness).seal()
        cosigned = ask(site, site.anchorer().extend().head, 0)
        assert abs(cosigned.at - datetime.now(UTC)) < timedelta(minutes=5)

    def test_it_names_its_size_and_a_question_does_not_move_it(self, witness):
        site = recent_site(witness).seal()
        head = site.anchorer().extend().head
        for _ in range(2):
            with pytest.raises(OtherSizeError) as raised:
                ask(site, head, head.end.size)
            assert raised.value.size == 0

    def test_it_catches_up_over_anchors_that_it_never_saw(self, witness):
        site = recent_site(witness, partitions=3).run(1)
        for _ in range(3):
            site.seal().anchorer().extend()
        site.remove("attestations/")  # so that only the witness can tell where it stands
        assert site.anchor() == [None]
        assert outcome(site.verify()) == ("intact",)

    @pytest.mark.parametrize("hours", [2, 3], ids=["of the same size", "longer"])
    def test_it_refuses_a_fork(self, witness, hours):
        recent_site(witness).run(2)
        fork = recent_site(witness, word="forged")
        for _ in range(hours):
            head = fork.seal().anchorer().extend().head
        assert fork.attest(head) == [str(ForkError())]
        assert outcome(fork.verify()) == ("tampered", "anchor-conflict", "unanchored")

    def test_it_shows_that_the_tail_was_cut(self, witness):
        site = recent_site(witness).run(3)
        site.remove("000000000002")
        assert outcome(site.verify()) == ("incomplete", "witness-ahead")

    def test_it_refuses_an_unknown_origin(self, witness):
        site = recent_site(witness).seal()
        with pytest.raises(NotaryError, match="does not know this origin"):
            ask(site, site.anchorer(origin="example.com/other").extend().head, 0)

    def test_it_takes_a_new_key_once_that_is_registered_under_the_origins_name(self, witness):
        site = recent_site(witness).run(1)
        site.key, site.keyring = NEXT_KEY, [KEY.public, NEXT_KEY.public]
        assert "does not know this origin and key" in site.seal().anchor()[0]
        witness.register(ORIGIN, registered_key(NEXT_KEY.public, ORIGIN).format())
        assert site.anchor() == [None]
