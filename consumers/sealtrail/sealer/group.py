"""Shares partitions among sealers through a Kafka consumer group that reads nothing."""

import logging
from collections.abc import Collection
from contextlib import suppress

from confluent_kafka import KafkaException, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.kafka.member import Member
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

_TUNING = {
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,  # how soon an added partition is seen
}

log = logging.getLogger(__name__)


class KafkaGroup:
    """Joins the group for `topics`. With `only` it joins nothing and takes those, whoever else has them."""

    def __init__(self, kafka: KafkaSettings, topics: list[str], only: Collection[Partition] = ()) -> None:
        self._assignment = dict.fromkeys(only)
        self._last_error = ""
        # A revocation changes nothing by itself: partitions that come straight back keep their open segments.
        self._member = Member(
            kafka,
            Topics(kafka.topic_prefix).group("sealer"),
            [] if only else topics,
            _TUNING,
            self._assigned,
            fixed={"partition.assignment.strategy": "range"},
        )

    def _assigned(self, partitions: list[Partition]) -> None:
        self._assignment = dict.fromkeys(partitions)

    def assignment(self) -> Collection[Partition]:
        if error := self._member.poll(0):
            if error.str() != self._last_error:
                log.warning("The sealers' group reports: %s. Check its topics and ACLs.", error.str())
            self._last_error = error.str()
        return self._assignment

    def report(self, partition: Partition, sealed_to: int) -> None:
        with suppress(KafkaException):
            self._member.consumer.commit(offsets=[TopicPartition(*partition, sealed_to)], asynchronous=True)

    def close(self) -> None:
        self._member.close()
