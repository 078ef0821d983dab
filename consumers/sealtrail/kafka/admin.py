"""Asks Kafka about topics: their ids, settings and partitions, and where those start and end."""

import base64
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError
from sealtrail.kafka.liveness import discard
from sealtrail.kafka_client.config import client_config, kafka_unavailable
from sealtrail.settings.sections import KafkaSettings

EARLIEST, LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]

RENEW_SECONDS = 5  # the least that a client lives

TopicConfig = Mapping[str, str]


class MissingTopicError(ConfigError):
    """At the start, a wrong setting. Later, it may be a broker that is still loading its metadata."""


class Admin:
    """Call it within `doing`."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.timeout = kafka.timeout_seconds
        self._connect()

    def renew(self) -> None:
        """A failure can leave a client with no broker, or an old leader. Call it with no answer due."""
        if time.monotonic() - self._connected_at > RENEW_SECONDS:
            old = [self.client]
            with suppress(ConfigError):  # such as a certificate that is being replaced: try again later
                self._connect()
            discard(old.clear)

    def _connect(self) -> None:
        self._connected_at = time.monotonic()
        try:
            self.client = AdminClient(client_config(self.kafka))
        except KafkaException as error:
            raise refused_settings(error) from None
        self.suspect = False

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        """Turn librdkafka's errors into advice."""
        if self.suspect:
            self.renew()
        try:
            yield
        except KafkaException as error:
            self.suspect = True
            raise kafka_unavailable(self.kafka, what, error.args[0].str(), self.client) from None

    def describe(self, topic: str) -> Any:
        answers = self.client.describe_topics(TopicCollection([topic]), request_timeout=self.timeout)
        try:
            return answers[topic].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopicError(
                    f"Kafka at {self.kafka.bootstrap_servers} has no topic {topic}.",
                    fix="Check kafka.topic_prefix, or run `sealtrail init`.",
                ) from None
            raise

    def partitions(self, *topics: str) -> list[Partition]:
        return [Partition(topic, n) for topic in topics for n in range(len(self.describe(topic).partitions))]

    def topic_id(self, topic: str) -> str:
        return id_of(self.describe(topic))

    def configs(self, topics: Collection[str]) -> dict[str, TopicConfig]:
        """A topic that does not exist is left out."""
        self.client.poll(0)  # empties the client's log queue
        asked = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        found: dict[str, TopicConfig] = {}
        for resource, answer in self.client.describe_configs(asked, request_timeout=self.timeout).items():
            try:
                found[resource.name] = {name: entry.value for name, entry in answer.result().items()}
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return found

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return {p: answer.result().offset for p, answer in self.ask_offsets(partitions, EARLIEST).items()}

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Past every record, also those of transactions that are still open."""
        return {p: answer.result().offset for p, answer in self.ask_offsets(partitions, LATEST).items()}

    def ask_offsets(
        self, partitions: Iterable[Partition], which: OffsetSpec, *, committed_only: bool = False
    ) -> dict[Partition, Future[Any]]:
        """Each partition answers or fails alone."""
        if not (wanted := {TopicPartition(*partition): which for partition in partitions}):
            return {}
        level = IsolationLevel.READ_COMMITTED if committed_only else IsolationLevel.READ_UNCOMMITTED
        answers = self.client.list_offsets(wanted, isolation_level=level, request_timeout=self.timeout)
        return {Partition(at.topic, at.partition): answer for at, answer in answers.items()}


def id_of(description: Any) -> str:
    """A topic's id, as Kafka's own tools print it."""
    uuid = description.topic_id
    halves = (uuid.get_most_significant_bits(), uuid.get_least_significant_bits())
    raw = b"".join(half.to_bytes(8, signed=True) for half in halves)
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def refused_settings(error: KafkaException) -> ConfigError:
    return ConfigError(
        f"Kafka's client refuses [kafka.client]: {error.args[0].str()}.", fix="Correct it there."
    )
