import re

import pytest

from sealtrail.events.codec import decode
from tests.operating.tools import alter, doctor, invoke

pytestmark = pytest.mark.partitions(1)


@pytest.fixture
def unmade(deployment):
    """Variables that name a second deployment, whose topics the first one's clean-up removes."""
    name = f"{deployment.bucket}.new"
    return {"SEALTRAIL_KAFKA_TOPIC_PREFIX": name, "SEALTRAIL_ARCHIVE_BUCKET": name}


def made(deployment, env):
    name = env["SEALTRAIL_ARCHIVE_BUCKET"]
    topics = [topic for topic in deployment.admin.list_topics(timeout=60).topics if topic.startswith(name)]
    return len(topics), name in [bucket["Name"] for bucket in deployment.s3.list_buckets()["Buckets"]]


def test_it_shows_what_lasts_asks_creates_and_may_be_repeated(deployment, unmade):
    for answer in ("n\n", ""):
        declined = invoke(deployment, "init", env=unmade, input=answer)
        assert (declined.exit_code, "--yes" in declined.stderr) == (1, True)
        assert "cannot be undone" in declined.stdout and "locked for 1 day" in declined.stdout
    assert made(deployment, unmade) == (0, False)

    assert invoke(deployment, "init", "--partitions", "2", env=unmade, input="y\n").exit_code == 0
    assert doctor(deployment, unmade)[0] == 0

    again = invoke(deployment, "init", env=unmade)
    assert (again.exit_code, "Nothing was changed" in again.stdout) == (0, True)
    [action] = deployment.consume(f"{unmade['SEALTRAIL_KAFKA_TOPIC_PREFIX']}.control")
    assert decode(action.value())["action"] == "provisioned"


def test_a_missing_table_bucket_is_reported_and_made_with_nothing_called_lasting(deployment):
    env = {"SEALTRAIL_ARCHIVE_TABLE_BUCKET": f"{deployment.bucket}.table"}
    refused = invoke(deployment, "table", env=env)
    assert (refused.exit_code, "`sealtrail init`" in refused.stderr) == (2, True)
    assert "`sealtrail init`" in doctor(deployment, env)[1]["table_bucket", "failed"]

    created = invoke(deployment, "init", "--yes", env=env)
    assert (created.exit_code, "Parquet table" in created.stdout) == (0, True)
    assert "cannot be undone" not in created.stdout
    assert "table_bucket" not in {check for check, _ in doctor(deployment, env)[1]}


def test_doctor_fails_a_table_bucket_that_has_object_lock(deployment):
    name = f"{deployment.bucket}.table"
    deployment.s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    _, problems = doctor(deployment, {"SEALTRAIL_ARCHIVE_TABLE_BUCKET": name})
    assert "has Object Lock" in problems["table_bucket", "failed"]


def test_the_lock_that_cannot_be_turned_off_is_that_of_the_new_bucket(deployment):
    name = f"{deployment.bucket}.content"
    env = {"SEALTRAIL_ARCHIVE_CONTENT_BUCKET": name, "SEALTRAIL_PRIVACY_CONTENT": "erasable"}
    shown = invoke(deployment, "init", env=env, input="n\n").stdout
    assert re.findall(r"never be turned off in (\S+)\.", shown) == [name]


def test_the_retention_must_be_stated_and_agree_with_the_settings(deployment, unmade):
    differing = invoke(deployment, "init", "--yes", "--retain-days", "1095", env=unmade)
    assert (differing.exit_code, "Make them agree" in differing.stderr) == (2, True)
    too_many = invoke(deployment, "init", "--yes", "--replicas", "3", env=unmade)
    assert (too_many.exit_code, "--replicas" in too_many.stderr) == (2, True)
    deployment.config.write_text(deployment.config.read_text().replace("retain_days = 1\n", ""))
    unstated = invoke(deployment, "init", "--yes", env=unmade)
    assert (unstated.exit_code, "--retain-days" in unstated.stderr) == (2, True)
    assert made(deployment, unmade) == (0, False)

    stated = invoke(deployment, "init", "--retain-days", "1095")
    assert (stated.exit_code, "Add `retain_days = 1095`" in stated.stdout) == (0, True)


def test_what_exists_with_wrong_settings_is_named_and_nothing_is_created(deployment, unmade):
    alter(deployment, deployment.topics.events, {"cleanup.policy": "compact"})
    env = {"SEALTRAIL_ARCHIVE_BUCKET": unmade["SEALTRAIL_ARCHIVE_BUCKET"]}
    result = invoke(deployment, "init", "--yes", "--partitions", "8", env=env)
    assert result.exit_code == 1
    assert "cleanup.policy=compact" in result.stdout and "1 partitions, not 8" in result.stdout
    assert made(deployment, unmade) == (0, False)

    deployment.s3.create_bucket(Bucket=unmade["SEALTRAIL_ARCHIVE_BUCKET"])
    result = invoke(deployment, "init", "--yes", env=unmade)
    assert (result.exit_code, "has no Object Lock" in result.stdout) == (1, True)
    assert made(deployment, unmade) == (0, True)
