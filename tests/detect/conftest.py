import pytest

from tests.detect.events import POLICY


@pytest.fixture
def watched(deployment):
    """A deployment with the tests' policy."""
    deployment.policy_file.write_text(POLICY)
    return deployment
