import pytest

from tests.support.registry import LoopbackRegistry


@pytest.fixture
def server():
    with LoopbackRegistry() as registry:
        yield registry
