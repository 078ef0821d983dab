"""Writes single records, outside any transaction."""

import logging

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from sealtrail.kafka.admin import timed_out
from sealtrail.kafka_client import ReplaceableClient, producer_config
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class Publisher:
    """It connects on first use: Kafka fails an idempotent producer whose login may write nowhere.

    With `streaming` it is for `publish`, keeps records in order, and needs `poll` called often. Without, it
    is for `append`, and is not idempotent, so that its first write need not wait for a producer id.
    """

    def __init__(self, kafka: KafkaSettings, *, streaming: bool) -> None:
        self._kafka, self._streaming = kafka, streaming
        self._producer: ReplaceableClient[Producer] | None = None

    def append(self, topic: str, key: bytes | None, value: bytes) -> Message:
        """Write to the topic's first partition, and wait for the broker's answer. A retry may repeat it."""
        answers: list[Message] = []
        client = self._working_producer()
        client.current.produce(
            topic, value, key, partition=0, on_delivery=lambda _, sent: answers.append(sent)
        )
        self.flush()
        error = answers[0].error() if answers else None
        if error or not answers:
            client.failed = True
            raise KafkaException(error) if error else timed_out()
        return answers[0]

    def publish(self, topic: str, key: str, value: bytes) -> None:
        """Write without waiting. A failure is only logged."""

        def report(error: KafkaError | Exception | None, _: object = None) -> None:
            if error:
                log.warning("Could not publish to %s (%s). Check the topic and its ACLs.", topic, error)

        try:
            self._working_producer().current.produce(topic, value, key.encode(), on_delivery=report)
        except (KafkaException, BufferError) as error:
            report(error)

    def poll(self) -> None:
        if self._producer is not None:
            self._producer.current.poll(0)

    def flush(self) -> None:
        if self._producer is not None:
            self._producer.current.flush(self._kafka.timeout_seconds)

    def _working_producer(self) -> ReplaceableClient[Producer]:
        if self._producer is None:
            config = {**producer_config(self._kafka), "enable.idempotence": self._streaming}
            self._producer = ReplaceableClient(Producer, config, watched=self._streaming)
        self._producer.replace_if_dead()
        return self._producer
