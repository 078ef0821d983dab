"""What the detectors ask of Kafka besides records: partitions, their ends, and the broker's time."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from sealtrail.errors import ConfigError
from sealtrail.settings.kafka import (
    Topics,
    client_config,
    consumer_config,
    kafka_unavailable,
    producer_config,
)
from sealtrail.settings.sections import KafkaSettings

BATCH_RECORDS = 2000
POLL_SECONDS = 0.05
_READER = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 16_384}


class MissingTopicError(ConfigError):
    """At the start, a wrong setting. Later, it may be a broker that is still loading its metadata."""


class Partition(NamedTuple):
    topic: str
    number: int


class Cluster:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.topics = Topics(kafka.topic_prefix)
        self.timeout = kafka.timeout_seconds
        try:
            self._admin = AdminClient(client_config(kafka))
        except KafkaException as error:
            raise ConfigError(f"{error.args[0].str()}. Correct it under [kafka.client].") from None

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        """Turn librdkafka's errors into advice."""
        try:
            yield
        except KafkaException as error:
            raise kafka_unavailable(self.kafka, what, error.args[0].str(), self._admin) from None

    def partitions(self, *topics: str) -> list[Partition]:
        return [Partition(topic, part.id) for topic in topics for part in self._describe(topic).partitions]

    def topic_id(self, topic: str) -> str:
        return str(self._describe(topic).topic_id)

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Past every record, also those of transactions that are still open."""
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def broker_time_ms(self) -> int:
        """The time that a broker stamps on a record now. The local clock may differ."""
        return self.append(self.topics.detector_state, b"clock", b"").timestamp()[1]

    def append(self, topic: str, key: bytes | None, value: bytes) -> Message:
        """Write one record outside any transaction, and wait for the broker's answer."""
        answers: list[Message] = []
        self._producer.produce(
            topic, value, key, partition=0, on_delivery=lambda _, sent: answers.append(sent)
        )
        self._producer.flush(self.timeout)
        if error := answers[0].error() if answers else KafkaError(KafkaError._TIMED_OUT):
            raise KafkaException(error)
        return answers[0]

    def reader(self, starts: dict[Partition, int], *, group: str, committed_only: bool) -> Consumer:
        """A consumer that joins no group and never seeks, so no batch holds records from before a move."""
        config = consumer_config(self.kafka, group=group, committed_only=committed_only)
        consumer = Consumer({**_READER, **config})
        consumer.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])
        return consumer

    def read_committed(
        self, topics: Iterable[str], *, group: str, follow: bool = False, patience_seconds: float = 0
    ) -> Iterator[Message | None]:
        """Yield the topics' records from their start, and None whenever there is a pause.

        Unless it follows, it ends past all that was written before the call. A transaction that was open
        then is waited for, `patience_seconds` longer than for any other answer.
        """
        partitions = self.partitions(*topics)
        starts = self.starts(partitions)
        unread = {part: end for part, end in self.ends(partitions).items() if end > starts[part]}
        if not (unread or follow):
            return
        reader = self.reader(starts, group=group, committed_only=True)
        try:
            moved = time.monotonic()
            while unread or follow:
                if not (batch := reader.consume(BATCH_RECORDS, POLL_SECONDS)):
                    if not follow and time.monotonic() - moved > self.timeout + patience_seconds:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    yield None
                    continue
                for message in batch:
                    partition, position = place_after(message)
                    if not message.error():
                        yield message
                    if position >= unread.get(partition, 0):
                        unread.pop(partition, None)
                moved = time.monotonic()
        finally:
            reader.close()

    @cached_property
    def _producer(self) -> Producer:
        # Without idempotence the first write need not wait for a producer id, and a repeat does no harm.
        return Producer({**producer_config(self.kafka), "enable.idempotence": False})

    def _describe(self, topic: str) -> Any:
        answers = self._admin.describe_topics(TopicCollection([topic]), request_timeout=self.timeout)
        try:
            return answers[topic].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopicError(
                    f"Kafka at {self.kafka.bootstrap_servers} has no topic {topic}. Check "
                    "kafka.topic_prefix, or create the deployment's topics."
                ) from None
            raise

    def _offsets(self, partitions: Iterable[Partition], which: OffsetSpec) -> dict[Partition, int]:
        if not (wanted := {TopicPartition(*partition): which for partition in partitions}):
            return {}
        answers = self._admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=self.timeout
        )
        return {Partition(at.topic, at.partition): answer.result().offset for at, answer in answers.items()}


def place_after(message: Message) -> tuple[Partition, int]:
    """Where a reader stands after this record, or at this end of a partition. Raises any other error."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    offset = message.offset() or 0
    return Partition(message.topic() or "", message.partition() or 0), offset if error else offset + 1
