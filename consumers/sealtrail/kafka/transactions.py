"""Writes records and a consumer group's offsets in one Kafka transaction."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, Producer, TopicPartition

from sealtrail.base.backoff import call_with_deadline
from sealtrail.base.partition import Partition
from sealtrail.kafka.admin import timed_out
from sealtrail.kafka_client import ReplaceableClient, producer_config
from sealtrail.settings.sections import KafkaSettings

TRANSACTION_SECONDS = 10
# How long a killed process's open transaction can hold up readers. Brokers look for such every 10 s.
ABORT_SECONDS = TRANSACTION_SECONDS + 15
_FULL_QUEUE_SECONDS = 0.1
_TUNING = {
    "compression.type": "lz4",
    "retry.backoff.ms": 20,
    # After bootstrapping anew it can wait for ever on the old coordinator. It is replaced on failure anyway.
    "metadata.recovery.strategy": "none",
}


class Write(NamedTuple):
    topic: str
    key: str | None
    value: bytes | None
    partition: int = -1  # by default the key chooses it


class TransactionWriter:
    """It connects at its first commit, and connects anew after one that failed."""

    def __init__(self, kafka: KafkaSettings, group: str) -> None:
        self._kafka, self._group, self._timeout = kafka, group, kafka.timeout_seconds
        self._producer: ReplaceableClient[Producer] | None = None

    def commit(
        self, writes: Iterable[Write], positions: Mapping[Partition, int], group_metadata: object
    ) -> None:
        """Store all or nothing. After an error it is unknown which, so read back what is stored."""
        client, timeout = self._working_producer(), self._timeout
        producer = client.current
        try:
            producer.begin_transaction()
            for write in writes:
                _produce(producer, write)
            # Flushing first fences a process that has lost its partitions. Either the group refuses its
            # offsets, or its records were in the log before the next owner looked, who then waits for them.
            if producer.flush(timeout):
                raise timed_out()
            self._send_offsets(producer, positions, group_metadata)
            producer.commit_transaction(timeout)
        except BaseException:
            client.failed = True
            with suppress(KafkaException):
                producer.abort_transaction(timeout)
            raise

    def _send_offsets(self, producer: Producer, positions: Mapping[Partition, int], metadata: object) -> None:
        offsets = [TopicPartition(*partition, offset) for partition, offset in positions.items()]
        try:  # after a broker's restart, this call can outlast its own timeout
            call_with_deadline(
                lambda: producer.send_offsets_to_transaction(offsets, metadata, self._timeout),
                self._timeout + 1,
            )
        except TimeoutError:
            raise timed_out("The group's coordinator is silent") from None

    def _working_producer(self) -> ReplaceableClient[Producer]:
        if self._producer is None:
            config = {**_TUNING, **producer_config(self._kafka)}
            self._producer = ReplaceableClient(self._connect, config, watched=False)
        elif self._producer.dead:
            self._producer.replace()
        return self._producer

    def _connect(self, config: dict[str, Any]) -> Producer:
        limits = dict.fromkeys(("transaction.timeout.ms", "message.timeout.ms"), TRANSACTION_SECONDS * 1000)
        producer = Producer({**config, **limits, "transactional.id": f"{self._group}.{uuid.uuid4()}"})
        producer.init_transactions(self._timeout)
        return producer


def _produce(producer: Producer, write: Write) -> None:
    while True:
        try:
            return producer.produce(write.topic, write.value, write.key, partition=write.partition)
        except BufferError:
            producer.poll(_FULL_QUEUE_SECONDS)
