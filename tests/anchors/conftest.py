import pytest

from tests.support.notaries import Authority, StandInWitness


@pytest.fixture
def authority(tmp_path):
    with Authority(tmp_path / "authority") as running:
        yield running


@pytest.fixture
def witness():
    with StandInWitness() as running:
        yield running
