"""An auditor who has no settings file, on real buckets with erasable content."""

import json
from contextlib import closing

import pytest

from sealtrail.archive.s3 import ContentStore
from sealtrail.recorder import Recorder
from tests.support import sealing
from tests.support.commands import run_cli
from tests.support.deployment import Deployment


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with closing(Deployment(stack, tmp_path_factory.mktemp("content"), 1, content="erasable")) as deployment:
        with (
            Recorder(agent_id="a", config=deployment.settings) as recorder,
            recorder.call("note", "blue falcon"),
        ):
            pass
        sealing.seal_once(deployment)
        yield deployment


def audit(site, folder, command, *words, **env):
    archive = site.settings.archive
    env |= {
        "AWS_ENDPOINT_URL": archive.endpoint_url,
        "AWS_ACCESS_KEY_ID": archive.access_key,
        "AWS_SECRET_ACCESS_KEY": archive.secret_key,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    place = [f"s3://{archive.bucket}", "--key", archive.public_key_file]
    return run_cli(command, *place, *words, env=env, cwd=folder)


def test_the_manifests_lead_to_the_content_and_its_locks_and_markers_are_checked(site, tmp_path):
    assert "blue falcon" in audit(site, tmp_path, "cat").stdout
    assert audit(site, tmp_path, "verify", "--deep").returncode == 0
    store = ContentStore(site.settings.archive)
    [history] = store.histories("content/")
    place = {"Bucket": store.bucket, "Key": history.key}
    data = store.get(history.key, history.current).data

    def kinds():
        return [
            one["kind"] for one in json.loads(audit(site, tmp_path, "verify", "--json").stdout)["problems"]
        ]

    marker = store.client.delete_object(**place)["VersionId"]
    assert kinds() == ["object-hidden"]
    store.client.delete_object(**place, VersionId=marker)
    unlocked = store.client.put_object(**place, Body=data)["VersionId"]
    store.client.put_object_retention(
        **place, VersionId=unlocked, Retention={}, BypassGovernanceRetention=True
    )
    assert kinds() == ["lock-absent"]
    store.client.delete_object(**place, VersionId=unlocked)
    assert kinds() == []


def test_a_content_bucket_out_of_reach_is_no_verdict(site, tmp_path):
    done = audit(site, tmp_path, "verify", SEALTRAIL_ARCHIVE_CONTENT_BUCKET=f"{site.content_bucket}-gone")
    assert (done.returncode, done.stdout) == (4, "")
    assert "could not be checked" in done.stderr
    assert "archive.content_bucket" in done.stderr
