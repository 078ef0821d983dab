"""A deployment with the first release's rights keeps working, and gains those for erasable content."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from sealtrail.archive.s3 import s3_client
from sealtrail.provision.roles import ROLE_NAMES
from tests.detect.events import call
from tests.detect.test_two_topics import parts
from tests.forward.receivers import SECRET, Receiver, finding
from tests.security.secured import PREFIX, READERS, denied, succeeded
from tests.support.waiting import wait_until

# The first test also starts the servers and runs the pipeline.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def test_a_forwarder_with_the_first_releases_rights_forwards_and_says_how_to_turn_silences_on(
    secured, tmp_path
):
    old = secured.released(tmp_path)
    right = AclBindingFilter(
        ResourceType.TOPIC,
        old.topics.control,
        ResourcePatternType.LITERAL,
        f"User:{old.user('forwarder')}",
        None,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    assert old.root.admin.delete_acls([right])[right].result()
    wait_until(lambda: not old.root.admin.describe_acls(right).result())
    old.root.produce(finding("silenced"), topic=old.topics.alerts("pipeline"))
    old.call("operator", "alerts", "silence", "--rule", "pipeline", "--for", "1h", "--reason", "Noise")
    with Receiver() as receiver:
        command = ["forward", "--once", "--to", "webhook", "--url", receiver.url]
        done = old.run("forwarder", *command, env={"SEALTRAIL_FORWARD_SECRET": SECRET})
        assert (done.returncode, receiver.messages()) == (0, ["silenced"])
        assert "sealtrail permissions forwarder" in done.stderr
        old.grant(["forwarder"])
        succeeded(old.run("forwarder", *command, "--name", "again", env={"SEALTRAIL_FORWARD_SECRET": SECRET}))
        assert len(receiver.accepted) == 1


@pytest.fixture(scope="module")
def upgraded(secured, tmp_path_factory):
    """A deployment with the first release's rights works. It then switches before its sealer has new ones."""
    old = secured.released(tmp_path_factory.mktemp("released"))
    root, erasable = old.root, old.topics.erasable_events
    root.produce(call(tool="shell"))
    succeeded(old.run("detector", "detect", "--once"))
    old.call("sealer", "seal", "--once")
    assert "shell" in old.call("operator", "alerts") and old.call("operator", "status")
    assert "Grant each role its rights again" in old.call("operator", "doctor")

    root.choose_erasable()
    assert root.run("init", "--yes", env={"SEALTRAIL_ARCHIVE_PREFIX": PREFIX}).returncode == 0
    for whole in (call(arguments='"erasable text"'), call(arguments='"leaked text"', event_id="leak")):
        value, headers = parts(whole)
        root.produce(value, topic=erasable, headers=headers)
    unseen = old.run("sealer", "seal", "--once")
    assert unseen.returncode == 2 and f"{erasable} is not being sealed" in unseen.stderr
    assert old.run("auditor", "verify").returncode != 0

    for role in ROLE_NAMES:
        named = f'[archive]\ncontent_bucket = "{root.content_bucket}"'
        old.config(role).write_text(old.config(role).read_text().replace("[archive]", named))
    old.grant(ROLE_NAMES)
    old.add_store_users()
    old.call("sealer", "seal", "--once")
    succeeded(old.run("detector", "detect", "--once"))
    return old


def test_after_the_upgrade_the_readers_get_content(upgraded):
    assert json.loads(upgraded.call("auditor", "verify", "--json"))["verdict"] == "intact"
    assert all("erasable text" in upgraded.call(role, "cat") for role in ("auditor", "analyst"))
    assert "Content is erasable" in upgraded.call("operator", "doctor")


def test_only_the_exciser_can_run_excise(upgraded, tmp_path):
    command = ["excise", "--event", "leak", "--reason", "Leak", "--cache", tmp_path, "--yes"]
    for role in ("sealer", "auditor", "operator"):
        assert upgraded.run(role, *command).returncode != 0
    assert "leaked text" in upgraded.call("auditor", "cat")
    upgraded.call("exciser", *command)
    upgraded.call("sealer", "seal", "--once")
    assert "leaked text" not in upgraded.call("auditor", "cat")
    assert json.loads(upgraded.call("auditor", "verify", "--json"))["verdict"] == "intact"


def test_only_the_exciser_removes_content(upgraded):
    root = upgraded.root
    until = datetime.now(UTC) + timedelta(days=1)
    place = {"Bucket": root.content_bucket, "Key": f"{PREFIX}/content/x"}
    lock = {"Body": b"x", "ObjectLockMode": "GOVERNANCE", "ObjectLockRetainUntilDate": until}
    clients = {role: s3_client(upgraded.settings(role).archive) for role in READERS}
    version = {**place, "VersionId": clients["sealer"].put_object(**place, **lock)["VersionId"]}
    sooner = {"Mode": "GOVERNANCE", "RetainUntilDate": until - timedelta(hours=23)}
    for role in READERS - {"exciser"}:
        denied(clients[role].delete_object, **version, BypassGovernanceRetention=True)
        denied(clients[role].delete_object, **place)
        if role != "sealer":
            denied(clients[role].put_object, **place, **lock)
    # MinIO, unlike S3, lets whoever may set a lock shorten a GOVERNANCE one. So those roles are not tried.
    for role in READERS - {"exciser", "sealer", "hold-officer"}:
        denied(
            clients[role].put_object_retention, **version, Retention=sooner, BypassGovernanceRetention=True
        )
    clients["exciser"].delete_object(**version, BypassGovernanceRetention=True)
    assert "Versions" not in root.s3.list_object_versions(Bucket=root.content_bucket, Prefix=place["Key"])
