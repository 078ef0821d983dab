"""One test's own topics, bucket, keys, settings and policy, on servers that many tests share."""

import secrets
import time
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from sealtrail.archive.s3 import s3_client
from sealtrail.kafka_client.config import client_config, consumer_config, producer_config
from sealtrail.provision.bucket import create_bucket
from sealtrail.provision.topics import create_planned, plan_topics
from sealtrail.service import deployment as service
from sealtrail.service import provision
from sealtrail.settings.load import load_settings
from sealtrail.settings.sections import PrivacySettings
from sealtrail.settings.topics import Topics
from sealtrail.stack import starter
from tests.support.commands import Running, run_cli

PATIENCE_SECONDS = 60


class Deployment:
    """With `optional_topics` false it has only the topics of the first release."""

    def __init__(self, stack, folder, partitions, *, content=None, optional_topics=True):
        name = f"t{secrets.token_hex(6)}"
        self.stack = stack
        self.folder = folder
        self.partitions = partitions
        self.bucket = name
        self.topics = Topics(name)
        self.config = folder / starter.SETTINGS_FILE
        self.policy_file = folder / starter.POLICY_FILE
        self.public_key_file = folder / starter.PUBLIC_KEY_FILE
        self._kafka = replace(stack.settings.kafka, topic_prefix=name)
        self._archive = replace(stack.settings.archive, bucket=name, content_bucket=None)
        self.content_bucket = f"{name}-content"
        self.events_topic = self.topics.events  # where recorders write
        self._started = []
        folder.mkdir(parents=True, exist_ok=True)
        self._made = replace(
            stack.settings, kafka=self._kafka, archive=self._archive, privacy=PrivacySettings()
        )
        starter.write_missing_files(folder, self._made)
        left_out = [self.topics.erasable_events] if optional_topics else self.topics.optional
        plans = [plan for plan in plan_topics(self.topics, partitions) if plan.name not in left_out]
        create_planned(self._kafka, plans, stack.replicas)
        create_bucket(self._archive)
        if content == "erasable":
            self.make_erasable()

    def choose_erasable(self):
        """Edit the settings as an operator does before `init`."""
        archive = replace(self._archive, content_bucket=self.content_bucket)
        self._made = replace(self._made, archive=archive, privacy=PrivacySettings(content="erasable"))
        starter.set_content(self.folder, self._made)

    def make_erasable(self):
        """Switch to erasable content as `init` does. That leaves two acts on the control topic."""
        self.choose_erasable()
        deployment = service.Deployment(self._made)
        provision.apply(deployment, service.Actor("operator"), provision.plan(deployment))
        self.events_topic = self.topics.erasable_events

    @property
    def settings(self):
        """Read afresh, so it follows edits to `config` and SEALTRAIL_ variables."""
        return load_settings(self.config)

    @cached_property
    def s3(self):
        return s3_client(self._archive)

    @cached_property
    def admin(self):
        return AdminClient(client_config(self._kafka))

    @cached_property
    def _producer(self):
        return Producer(producer_config(self._kafka))

    def run(self, *args, env=None, **options):
        """Run a command to its end, as `run_cli` does, with this deployment's settings."""
        return run_cli(*args, env=self._environment(env), **{"cwd": self.folder, **options})

    def start(self, *args, env=None):
        """Start a command. It is killed after the test if it still runs."""
        self._started.append(Running(*args, env=self._environment(env), cwd=self.folder))
        return self._started[-1]

    def produce(self, *values, topic=None, **record):
        """Write raw values, by default to the events topic, and return the acknowledged messages.

        `record` may hold `key`, `partition` and `headers`.
        """
        reports = []
        for value in values:
            self._producer.produce(
                topic or self.topics.events,
                value,
                on_delivery=lambda *report: reports.append(report),
                **record,
            )
        self._producer.flush()
        assert [error for error, _ in reports if error] == []
        return [message for _, message in reports]

    def copy_events(self, other):
        """Write the records of another deployment's events topic to the same partitions of this one's."""
        errors = []
        for record in other.consume():
            self._producer.produce(
                self.topics.events,
                record.value(),
                key=record.key(),
                headers=record.headers(),
                partition=record.partition(),
                on_delivery=lambda error, _: errors.append(error),
            )
        self._producer.flush()
        assert set(errors) == {None}

    def consume(self, topic=None, *, committed_only=True):
        """Return the messages now in a topic, by default the events topic, by partition and offset."""
        topic = topic or self.topics.events
        config = consumer_config(self._kafka, group=self.topics.group("test"), committed_only=committed_only)
        consumer = Consumer({**config, "fetch.wait.max.ms": 10})
        try:
            unread = set(consumer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)
            assert unread, f"There is no topic {topic}."
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
            messages = []
            deadline = time.monotonic() + PATIENCE_SECONDS
            while unread:
                assert time.monotonic() < deadline, f"Partitions {unread} of {topic} did not end."
                if (message := consumer.poll(0.1)) is None:
                    continue
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        finally:
            consumer.close()
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def members(self, group):
        """A consumer group's members; none while its coordinator is still loading."""
        try:
            return self.admin.describe_consumer_groups([group])[group].result().members
        except KafkaException:
            return []

    def close(self):
        """The bucket stays until the stack is removed: its objects are locked."""
        for process in self._started:
            process.kill()
            process.wait()
            print(f"--- stderr of {' '.join(process.args)}\n{process.log()}")  # shown if the test failed
        if all(broker.pid for broker in self.stack.brokers):
            for broker in self.stack.brokers:
                broker.thaw()
            topics = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
            if ours := [name for name in topics if name.startswith(f"{self.topics.prefix}.")]:
                for deletion in self.admin.delete_topics(ours).values():
                    deletion.result()
        self.forget_clients()  # pytest keeps fixtures' values, and each client has threads and sockets

    def forget_clients(self):
        for client in ("admin", "_producer", "s3"):
            vars(self).pop(client, None)

    def _environment(self, changes):
        return {"SEALTRAIL_CONFIG": self.config, **(changes or {})}
