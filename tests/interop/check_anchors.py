"""`make interop`: anchors against litewitness, and the Go checker on what it and OpenSSL have attested."""

import json
import subprocess

import pytest

from sealtrail.chain.anchor import Leaf
from tests.anchors.site import ORIGIN, following, store_anchor
from tests.anchors.witness_contract import WitnessContract, recent_site
from tests.interop.litewitness import Litewitness
from tests.interop.programs import go_checker
from tests.samples.anchors.make import SAMPLE
from tests.support.notaries import Authority, StandInWitness
from tests.verify.builder import KEY

pytestmark = pytest.mark.timeout(1800)  # the first run builds


@pytest.fixture
def witness(tmp_path):
    with Litewitness(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    command = go_checker(tmp_path_factory.mktemp("go"))

    def run(folder, *options, origin=ORIGIN):
        words = [*command, "-origin", origin, *options, folder, SAMPLE / "sealer.pub"]
        return subprocess.run(words, capture_output=True, text=True)

    return run


class TestLitewitness(WitnessContract):
    pass


def test_go_dates_an_archive_as_verify_does(go, witness, tmp_path):
    with Authority(tmp_path / "authority") as authority:
        site = recent_site(witness, authority=authority).run(3)
    folder, fixed = site.download(tmp_path / "copy"), site.verify().fixed
    done = go(folder, "-tsa-root", authority.root_file, "-witness", witness.vkey)
    assert done.stderr == ""
    assert json.loads(done.stdout.splitlines()[0]) == {
        "anchored_manifests": 6,
        "attested_at": fixed.attested_at,
    }
    assert "no trusted .tsr" in go(folder, "-tsa-root", Authority(tmp_path / "other").root_file).stderr
    assert "no trusted .cosig" in go(folder, "-witness", StandInWitness(witness.name).vkey).stderr
    assert "the origin" in go(folder, "-witness", witness.vkey, origin="other").stderr


def test_go_accepts_the_committed_sample(go):
    done = go(SAMPLE / "bucket", "-tsa-root", SAMPLE / "tsa-root.pem", "-witness", StandInWitness().vkey)
    assert (done.returncode, done.stderr) == (0, "")
    assert (SAMPLE / "sealer.pub").read_text().strip() == KEY.public.format()


def test_go_refuses_a_rewritten_history_an_unanchored_one_and_a_second_leaf(go, witness, tmp_path):
    honest, forged = recent_site(witness).run(2), recent_site(witness, word="forged").seal().seal()
    forged.copy_from(honest, "anchors/")
    assert "the hash of manifests/" in go(forged.download(tmp_path / "forged")).stderr
    assert "has no leaf" in go(honest.seal().download(tmp_path / "young"), "-witness", witness.vkey).stderr
    first = honest.chains[0].signed[0]
    store_anchor(honest, following(honest.log.head(), Leaf(first.sha256, first.manifest.partition, 0)))
    assert "a second leaf" in go(honest.download(tmp_path / "twice")).stderr
