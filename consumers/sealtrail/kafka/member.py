"""Membership of a consumer group: which partitions are this process's, and what the group has committed."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.kafka_client import ReplaceableClient, consumer_config
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class Committed(NamedTuple):
    offset: int
    topic_id: str | None = None  # Kafka's own tools commit without it


class Member:
    """It reads no records: a `Reader` does that. If its client dies, it joins again with a new one."""

    def __init__(
        self,
        kafka: KafkaSettings,
        group: str,
        topics: Collection[str] = (),
        tuning: Mapping[str, Any] | None = None,
        on_assign: Callable[[list[Partition]], None] = lambda _: None,
        on_revoke: Callable[[], None] = lambda: None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        """The user's client settings override `tuning`, and not `fixed`. With no topics it joins nothing."""
        config = {
            **(tuning or {}),
            **consumer_config(kafka, group=group, committed_only=False),
            **(fixed or {}),
            "group.protocol": "classic",
        }
        self._group, self._topics, self._timeout = group, list(topics), kafka.timeout_seconds
        self._on_assign, self._on_revoke = on_assign, on_revoke
        self._closed = False
        self.client = ReplaceableClient(self._join, config, Consumer.close)

    @property
    def consumer(self) -> Consumer:
        return self.client.current

    def poll(self, seconds: float) -> KafkaError | None:
        """Call it often, to stay in the group. `on_assign` and `on_revoke` are called from here."""
        if self.client.replace_if_dead():
            log.warning("%s has lost sight of every broker. Joining anew.", self._group)
            self._on_revoke()
        event = self.consumer.poll(seconds)
        return None if event is None else event.error()

    def subscribe(self, topics: Collection[str]) -> None:
        """Take these topics from now on. The group then shares out its partitions anew."""
        if list(topics) != self._topics:
            self._topics = list(topics)
            self.consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Committed]:
        """Leaves out the partitions for which the group has committed nothing."""
        wanted = [TopicPartition(*partition) for partition in partitions]
        found = {}
        for at in self.consumer.committed(wanted, self._timeout) if wanted else ():
            if at.error:
                raise KafkaException(at.error)
            if at.offset >= 0:
                found[Partition(at.topic, at.partition)] = Committed(at.offset, at.metadata or None)
        return found

    def commit(self, positions: Mapping[Partition, Committed]) -> None:
        offsets = [TopicPartition(*p, at.offset, at.topic_id or "") for p, at in positions.items()]
        self.consumer.commit(offsets=offsets, asynchronous=False)

    def report(self, positions: Mapping[Partition, int]) -> None:
        """Commit for the sake of lag tools only: it does not wait, and ignores failure."""
        offsets = [TopicPartition(*partition, offset) for partition, offset in positions.items()]
        with suppress(KafkaException):
            self.consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._closed = True
        self.client.close()

    def _join(self, config: dict[str, Any]) -> Consumer:
        consumer = Consumer(config)
        if self._topics:
            consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)
        return consumer

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        if self._is_current(consumer):
            self._on_assign([Partition(at.topic, at.partition) for at in partitions])

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._is_current(consumer):
            self._on_revoke()

    def _is_current(self, consumer: Consumer) -> bool:
        """A consumer that is being closed calls back too, from another thread."""
        return consumer is self.consumer and not self._closed
