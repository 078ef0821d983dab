import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource
from msgspec.structs import replace

from sealtrail.errors import ConfigError
from sealtrail.kafka_client.config import producer_config
from sealtrail.provision.bucket import create_bucket
from sealtrail.provision.topics import create_topics
from tests.support import wait_until


def config_of(deployment, kind, name):
    (answer,) = deployment.admin.describe_configs([ConfigResource(kind, name)]).values()
    return {key: entry.value for key, entry in answer.result().items()}


def test_only_checkpoints_are_compacted(deployment):
    topics = deployment.topics
    for name in (topics.events, topics.control, *topics.all_alerts):
        config = config_of(deployment, "topic", name)
        assert config["cleanup.policy"] == "delete"
        assert config["message.timestamp.type"] == "LogAppendTime"
        assert config["retention.ms"] == "604800000"
    config = config_of(deployment, "topic", topics.checkpoints)
    assert config["cleanup.policy"] == "compact"
    assert config["min.compaction.lag.ms"] == config["segment.ms"] == "3600000"
    assert config_of(deployment, "broker", "1")["auto.create.topics.enable"] == "false"


@pytest.mark.partitions(2)
def test_provisioning_again_changes_nothing(deployment):
    deployment.produce(b"kept", key=b"agent")
    deployment.s3.put_object(Bucket=deployment.bucket, Key="kept", Body=b"kept")

    create_topics(deployment.settings.kafka, partitions=5, replicas=1)
    create_bucket(deployment.settings.archive)

    assert len(deployment.admin.list_topics(timeout=60).topics[deployment.topics.events].partitions) == 2
    assert [message.value() for message in deployment.consume()] == [b"kept"]
    assert deployment.s3.get_object(Bucket=deployment.bucket, Key="kept")["Body"].read() == b"kept"


def test_transactions_work(deployment):
    producer = Producer({**producer_config(deployment.settings.kafka), "transactional.id": deployment.bucket})
    producer.init_transactions(60)
    for value, end in ((b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(deployment.topics.events, value, partition=0)
        producer.flush()
        end(60)

    assert [message.value() for message in wait_until(deployment.consume)] == [b"committed"]
    assert len(deployment.consume(committed_only=False)) == 2


def test_the_bucket_has_object_lock(deployment):
    lock = deployment.s3.get_object_lock_configuration(Bucket=deployment.bucket)
    assert lock["ObjectLockConfiguration"] == {"ObjectLockEnabled": "Enabled"}


def test_a_bucket_without_object_lock_is_refused(deployment):
    unlocked = f"{deployment.bucket}-unlocked"
    deployment.s3.create_bucket(Bucket=unlocked)
    with pytest.raises(ConfigError, match="without Object Lock"):
        create_bucket(replace(deployment.settings.archive, bucket=unlocked))
