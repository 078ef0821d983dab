"""Shares partitions among sealers through a Kafka consumer group that reads nothing."""

import logging
from collections.abc import Collection
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from sealtrail.chain.names import Partition
from sealtrail.settings.kafka import Topics, consumer_config
from sealtrail.settings.sections import KafkaSettings

_TUNING = {
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,  # how soon an added partition is seen
}

log = logging.getLogger(__name__)


class KafkaGroup:
    """Joins the group for `topics`. With `only` it joins nothing and takes those, whoever else has them."""

    def __init__(self, kafka: KafkaSettings, topics: list[str], only: Collection[Partition] = ()) -> None:
        config = consumer_config(
            kafka, group=Topics(kafka.topic_prefix).group("sealer"), committed_only=False
        )
        eager = {"group.protocol": "classic", "partition.assignment.strategy": "range"}
        self._consumer = Consumer({**_TUNING, **config, **eager})
        self._assignment = dict.fromkeys(only)
        self._last_error = ""
        if not only:
            self._consumer.subscribe(topics, on_assign=self._assigned)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # A revocation changes nothing by itself: partitions that come straight back keep their open segments.
        self._assignment = dict.fromkeys(Partition(place.topic, place.partition) for place in partitions)
        consumer.assign([])

    def assignment(self) -> Collection[Partition]:
        if (message := self._consumer.poll(0)) is not None and (error := message.error()):
            if error.str() != self._last_error:
                log.warning("The sealers' group reports: %s. Check its topics and ACLs.", error.str())
            self._last_error = error.str()
        return self._assignment

    def report(self, partition: Partition, sealed_to: int) -> None:
        with suppress(KafkaException):
            self._consumer.commit(offsets=[TopicPartition(*partition, sealed_to)], asynchronous=True)

    def close(self) -> None:
        self._consumer.close()
