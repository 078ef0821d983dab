"""Holds a share of a consumer group's partitions, and reads none of them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, TopicPartition

from sealtrail.broker.discard import discard
from sealtrail.chain.names import Partition
from sealtrail.settings.kafka import consumer_config
from sealtrail.settings.sections import KafkaSettings

REPORT_MS = 3000
STRANDED_REPORTS = 3  # in a row
_UNCONNECTED = ("INIT", "DOWN", "TRY_CONNECT")

log = logging.getLogger(__name__)


class Member:
    """It joins anew if its client is stranded.

    A cluster whose brokers are all fenced for a moment answers that it has none. librdkafka then drops those
    that it knew, and may never return to the bootstrap servers. Only its statistics show that.
    """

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
            "statistics.interval.ms": REPORT_MS,
        }
        self._timeout = kafka.timeout_seconds
        self._topics = topics
        self._on_assign, self._on_revoke = on_assign, on_revoke
        self._closed = False
        self._join()

    def poll(self, seconds: float) -> KafkaError | None:
        if self._lookout.stranded:
            log.warning("%s has lost sight of every broker. Joining anew.", self._config["group.id"])
            stranded = self.consumer
            self._join()
            self._on_revoke()
            discard(stranded.close)
        event = self.consumer.poll(seconds)
        return None if event is None else event.error()

    def close(self) -> None:
        self._closed = True
        discard(self.consumer.close, self._timeout)

    def _join(self) -> None:
        self._lookout = _Lookout()
        self.consumer = Consumer({**self._config, "stats_cb": self._lookout.hear})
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


class _Broker(msgspec.Struct):
    source: str
    state: str


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class _Lookout:
    def __init__(self) -> None:
        self._reports_without_broker = 0

    @property
    def stranded(self) -> bool:
        return self._reports_without_broker >= STRANDED_REPORTS

    def hear(self, report: str) -> None:
        # In a plain outage the client lists its bootstrap servers again, and keeps trying them.
        brokers = msgspec.json.decode(report, type=_Statistics).brokers.values()
        reachable = any(
            broker.source == "configured" or broker.state not in _UNCONNECTED for broker in brokers
        )
        self._reports_without_broker = 0 if reachable else self._reports_without_broker + 1
