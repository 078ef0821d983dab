import pytest

from tests.officers.office import Office


@pytest.fixture
def office(deployment, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_PRIVACY_TIMEOUT_SECONDS", "60")
    monkeypatch.setenv("XDG_CACHE_HOME", str(deployment.folder / "cache"))
    monkeypatch.setattr("sealtrail.service.deployment.MAX_SIDE_WAIT_SECONDS", 60)  # for a busy machine
    return Office(deployment)
