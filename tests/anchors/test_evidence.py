"""Proofs and exports with their anchors and pins, checked by the real command with no archive at hand."""

import json
import shutil
from hashlib import sha256

import pytest

from sealtrail.chain.note import sign_note
from tests.anchors.site import Site
from tests.evidence.archives import run, verdict
from tests.support.notaries import StandInWitness, policy_text
from tests.verify.builder import KEY, STRANGER

INTACT, UNANCHORED, INVALID = (0, set()), (3, {"unanchored"}), (1, {"proof-invalid"})
UNREACHED, CONFLICT = (3, {"pin-unreached"}), (1, {"pin-conflict"})


class Desk:
    def __init__(self, folder):
        self.folder, self._made = folder, 0
        self.key = ("--key", self.file(KEY.public.format()))

    def path(self):
        self._made += 1
        return self.folder / f"made-{self._made}"

    def file(self, text):
        (path := self.path()).write_text(text, "utf-8")
        return path

    def make(self, site, command, *options):
        archive, out = site.download(self.path()), self.path()
        result = run(command, archive, *self.key, "--out", out, *options)
        assert result.exit_code == 0, result.output
        shutil.rmtree(archive)
        return out

    def proof(self, site, hour=1, *options):
        return self.make(site, "prove", "--event", f"e-0-{hour}", *options)

    def export(self, site, hour=1, *options):
        span = ("--since", f"2026-01-01T{hour:02}:00Z", "--until", f"2026-01-01T{hour + 2:02}:00Z")
        return self.make(site, "export", *span, *options)

    def trusting(self, *witnesses):
        return "--witness-policy", self.file(policy_text(*witnesses))

    def pin(self, site, sequence):
        return "--pin", self.file("\n".join(chain.pin(sequence).format() for chain in site.chains))

    def check(self, evidence, *options):
        return verdict(evidence, *self.key, *options)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(params=["proof", "export"])
def make(request, desk):
    return getattr(desk, request.param)


def test_a_third_party_learns_by_when_the_events_existed_and_asks_nobody(desk, make, witness):
    evidence, asked = make(Site(witness).run(5), 3), witness.requests
    answer = json.loads(run("verify", evidence, *desk.key, *desk.trusting(witness), "--json").stdout)
    assert (answer["verdict"], answer["anchors"]["witnesses"]) == ("intact", [witness.name])
    assert answer["anchors"]["attested_at"] == f"2026-01-01T0{4 if evidence.is_file() else 5}:01:30Z"
    assert (desk.check(evidence), witness.requests) == (INTACT, asked)
    assert desk.check(evidence, *desk.trusting(witness), "--anchor-within", "5s") == (3, {"anchored-late"})
    assert desk.check(evidence, *desk.trusting(witness), "--origin", "example.com/other") == UNANCHORED
    with StandInWitness("stranger") as stranger:
        assert desk.check(evidence, *desk.trusting(stranger)) == UNANCHORED


def test_evidence_reaches_a_witness_that_was_down_at_the_time(desk, make, witness):
    with StandInWitness("w2") as second:
        site = Site(witness, second)
        second.down = True
        site.run(4)
        second.down = False
        evidence = make(site.run(2))
        assert desk.check(evidence, *desk.trusting(witness), "--anchor-within", "2m") == INTACT
        assert desk.check(evidence, *desk.trusting(witness, second)) == INTACT
        assert desk.check(evidence, *desk.trusting(second), "--anchor-within", "1h") == (3, {"anchored-late"})


def test_evidence_of_an_archive_without_anchors_is_as_it_was(desk, witness):
    site = Site().seal().seal().seal()
    proof, export = desk.proof(site), desk.export(site)
    assert (json.loads(proof.read_text())["format"], len(list(export.iterdir()))) == (1, 4)
    assert [desk.check(one, *desk.trusting(witness)) for one in (proof, export)] == [UNANCHORED] * 2


def test_a_forged_proof_cannot_borrow_an_anchor(desk, witness):
    honest = json.loads(desk.proof(Site(witness).run(2)).read_text())
    forged = json.loads(desk.proof(Site(word="forged").seal().seal()).read_text())
    forged |= {"format": 3, "anchors": honest["anchors"]}
    assert desk.check(desk.file(json.dumps(forged)), *desk.trusting(witness)) == INVALID
    [inclusion] = forged["anchors"][0]["inclusions"]
    inclusion["leaf"] = inclusion["leaf"][:-64] + sha256(forged["manifest"].encode()).hexdigest()
    assert desk.check(desk.file(json.dumps(forged)), *desk.trusting(witness)) == INVALID


def test_an_exports_anchors_cannot_be_changed_or_removed(desk, witness):
    export = desk.export(Site(witness).run(3))
    path = export / "anchors.ndjson"
    path.write_bytes(path.read_bytes().split(b"\n", 1)[1])
    assert desk.check(export) == (1, {"object-altered"})
    path.unlink()
    assert desk.check(export) == (1, {"object-missing"})


def test_a_pin_fixes_evidence_that_leads_to_it(desk, make):
    site = Site()
    for _ in range(6):
        site.seal()
    evidence, later, earlier = make(site, 2), desk.pin(site, 5), desk.pin(site, 0)
    assert desk.check(evidence, *desk.pin(site, 2 if evidence.is_file() else 3)) == INTACT
    assert [desk.check(evidence, *pin) for pin in (later, earlier)] == [UNREACHED] * 2
    for pin, says_nothing in ((later, False), (earlier, True)):
        answer = json.loads(run("verify", make(site, 2, *pin), *desk.key, *pin, "--json").stdout)
        assert answer["verdict"] == "intact"
        assert any("pins fix nothing" in line for line in answer["unchecked"]) == says_nothing


def test_a_pin_exposes_evidence_of_a_rewritten_history(desk, make):
    honest, forged = (Site(word=word).seal().seal().seal().seal().seal() for word in ("hello", "forged"))
    assert desk.check(make(forged), *desk.pin(honest, 1)) == CONFLICT
    assert desk.check(make(forged, 1, *desk.pin(honest, 4)), *desk.pin(honest, 4)) == CONFLICT
    unsigned = sign_note(honest.chains[0].pin(1).text, STRANGER).format()
    assert "pin-invalid" in desk.check(make(honest), "--pin", desk.file(unsigned))[1]


def test_links_from_the_pinned_history_do_not_fix_a_forged_proof(desk):
    honest, forged = (Site(word=word).seal().seal().seal().seal().seal() for word in ("hello", "forged"))
    pin = desk.pin(honest, 4)
    links = json.loads(desk.proof(honest, 1, *pin).read_text())["anchors"]
    proof = json.loads(desk.proof(forged).read_text()) | {"format": 3, "anchors": links}
    assert desk.check(desk.file(json.dumps(proof)), *pin) == UNREACHED
