import pytest

from tests.evidence.archives import verdict
from tests.samples.anchors.make import SAMPLE


@pytest.mark.parametrize("name", ["bucket", "proof.json", "export"])
def test_the_committed_sample_still_verifies(name):
    trust = ("--tsa-root", SAMPLE / "tsa-root.pem", "--witness-policy", SAMPLE / "witnesses.txt")
    assert verdict(SAMPLE / name, "--key", SAMPLE / "sealer.pub", "--pin", SAMPLE / "pin.txt", *trust) == (
        0,
        set(),
    )
