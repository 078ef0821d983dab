"""Holds a share of a consumer group's partitions, and reads none of them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.kafka.liveness import WatchedConsumer
from sealtrail.kafka_client.config import consumer_config
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class Member:
    """It joins anew if its client is stranded."""

    def __init__(
        self,
        kafka: KafkaSettings,
        group: str,
        topics: list[str],
        tuning: Mapping[str, Any],
        on_assign: Callable[[list[Partition]], None],
        on_revoke: Callable[[], None] = lambda: None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        """The user's client settings override `tuning`, and not `fixed`. With no topics it joins nothing."""
        self._config = {
            **tuning,
            **consumer_config(kafka, group=group, committed_only=False),
            **(fixed or {}),
            "group.protocol": "classic",
        }
        self._topics = topics
        self._on_assign, self._on_revoke = on_assign, on_revoke
        self._closed = False
        self._join()

    def poll(self, seconds: float) -> KafkaError | None:
        if self.consumer.stranded:
            log.warning("%s has lost sight of every broker. Joining anew.", self._config["group.id"])
            stranded = self.consumer
            self._join()
            self._on_revoke()
            stranded.close()
        event = self.consumer.poll(seconds)
        return None if event is None else event.error()

    def close(self) -> None:
        self._closed = True
        self.consumer.close()

    def _join(self) -> None:
        self.consumer = WatchedConsumer(self._config)
        if self._topics:
            self.consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        if self._is_current(consumer):
            self._on_assign([Partition(at.topic, at.partition) for at in partitions])

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._is_current(consumer):
            self._on_revoke()

    def _is_current(self, consumer: Consumer) -> bool:
        """One that is being discarded calls back from another thread."""
        return consumer is self.consumer and not self._closed
