"""`make interop`: anchors against litewitness, and the Go checker."""

import pytest

from tests.anchors.witness_contract import WitnessContract
from tests.interop.litewitness import Litewitness

pytestmark = pytest.mark.timeout(1800)  # the first run builds


@pytest.fixture
def witness(tmp_path):
    with Litewitness(tmp_path) as running:
        yield running


class TestLitewitness(WitnessContract):
    pass
