import secrets

import pytest

from tests.integrations import conftest  # noqa: F401  (switches the frameworks' telemetry off)
from tests.orders.fleet import Fleet
from tests.support.deployment import Deployment


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "sealtrail"


@pytest.fixture(scope="module")
def shared_deployment(stack, tmp_path_factory):
    deployment = Deployment(stack, tmp_path_factory.mktemp("orders"), 1)
    yield deployment
    deployment.close()


@pytest.fixture
def fleet(shared_deployment):
    """The tests of a module share a deployment, and each has names of its own."""
    with Fleet(shared_deployment, secrets.token_hex(3)) as made:
        yield made
