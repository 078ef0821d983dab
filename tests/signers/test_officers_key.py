import pytest

from tests.officers.office import Office

pytestmark = pytest.mark.partitions(1)


@pytest.mark.long
def test_an_officer_signs_with_a_key_in_vault_and_can_stop_without_it(deployment, transit_key, monkeypatch):
    office = Office(deployment)
    made = office.run(
        "keygen", "--uri", transit_key.uri, "--name", "dana", "--out", deployment.folder / "dana"
    )
    office.name_officers(made.stdout.strip())
    monkeypatch.setenv("SEALTRAIL_OFFICER_SIGNING_KEY_URI", transit_key.uri)
    with monkeypatch.context() as patch:
        patch.setenv("VAULT_TOKEN", "expired")
        stop = office.act("stop", "--agent", "coder-*")
        assert "This is not signed" in stop.stderr
        office.run("resume", stop.stdout.strip(), expect=1)
    office.run("resume", stop.stdout.strip())
    assert [act["agent_id"] for act in office.acts("resume")] == ["dana"]
    assert "coder-*" not in office.run("orders").stdout
