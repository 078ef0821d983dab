"""Asks Kafka how far behind a reader is, and how long the records that wait for it will stay."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import Consumer, ConsumerGroupState, KafkaError, KafkaException, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.kafka.admin import TopicConfig
from sealtrail.kafka.client import BATCH_RECORDS, POLL_SECONDS, KafkaClient, place_after
from sealtrail.kafka.liveness import WatchedConsumer
from sealtrail.kafka_client.config import consumer_config
from sealtrail.settings.sections import KafkaSettings

_PEEKING = {"max.partition.fetch.bytes": 16_384, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
_NO_MEMBERS = (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)


def retention_seconds(config: TopicConfig) -> float:
    milliseconds = int(config["retention.ms"])
    return math.inf if milliseconds < 0 else milliseconds / 1000


def deletes_sooner(config: TopicConfig) -> bool:
    """Whether a record can go before its retention has passed since the broker took it."""
    kept_by = (config["cleanup.policy"], config["message.timestamp.type"])
    return kept_by != ("delete", "LogAppendTime") or int(config["retention.bytes"]) >= 0


@dataclass(frozen=True)
class Backlog:
    """What waited for a reader in one partition at the time `seen_at`. Times are Unix seconds."""

    end_offset: int
    records: int
    deleted: int  # offsets that went before the reader came to them
    oldest_at: float | None
    seen_at: float

    def age_seconds(self, now: float) -> float:
        return 0 if self.oldest_at is None else max(0, now - self.oldest_at)

    def seconds_to_loss(self, retention: float, now: float) -> float:
        """It keeps falling without a new look, even if nothing waited: a record may have come just after."""
        oldest_at = min(self.seen_at, math.inf if self.oldest_at is None else self.oldest_at)
        return 0 if self.deleted else max(0, oldest_at + retention - now)


class Lag(NamedTuple):
    records: int
    seconds: float  # the age of the oldest


class LagReader(KafkaClient):
    """It joins no group and commits nothing. Call it within `doing`, from one thread."""

    def __init__(self, kafka: KafkaSettings) -> None:
        super().__init__(kafka)
        self._record_times: dict[tuple[str, Partition, int], float] = {}

    def broker_count(self) -> int:
        return len(self.client.list_topics(timeout=self.timeout).brokers)

    def replicas(self, topic: str) -> list[tuple[int, int]]:
        """For each partition, how many replicas it has and how many are in sync under a leader."""
        return [
            (len(part.replicas), len(part.isr) if part.leader and part.leader.id >= 0 else 0)
            for part in self.describe(topic).partitions
        ]

    def groups(self) -> dict[str, bool]:
        """The deployment's consumer groups by job, and whether each has a member."""
        listing = self.client.list_consumer_groups(request_timeout=self.timeout).result()
        if listing.errors:
            raise KafkaException(listing.errors[0])
        prefix = self.topics.group("")
        return {
            group.group_id.removeprefix(prefix): group.state not in _NO_MEMBERS
            for group in listing.valid
            if group.group_id.startswith(prefix)
        }

    def positions(self, job: str, partitions: Collection[Partition]) -> dict[Partition, int | None]:
        """What the job's group has committed."""
        self.client.poll(0)
        if not partitions:
            return {}
        # librdkafka's admin call for this crashes the process if the group's coordinator has just moved.
        with self._visiting(job) as consumer:
            committed = consumer.committed([TopicPartition(*p) for p in partitions], self.timeout)
        found: dict[Partition, int | None] = {}
        for at in committed:
            if at.error:
                raise KafkaException(at.error)
            found[Partition(at.topic, at.partition)] = at.offset if at.offset >= 0 else None
        return found

    def backlogs(self, job: str, positions: Mapping[Partition, int | None]) -> dict[Partition, Backlog]:
        """With no position, or one past the end of a log that was cut back, every record is waiting."""
        seen_at = time.time()
        starts, ends = self.starts(positions), self.ends(positions)
        known = {p: at for p, at in positions.items() if at is not None and at <= ends[p]}
        firsts = {p: max(known.get(p, 0), starts[p]) for p in positions}
        times = self._times_at(job, {p: first for p, first in firsts.items() if first < ends[p]})
        return {
            p: Backlog(
                end_offset=ends[p],
                records=ends[p] - first if p in times else 0,  # transaction markers alone are no backlog
                deleted=first - known.get(p, first),
                oldest_at=times.get(p),
                seen_at=seen_at,
            )
            for p, first in firsts.items()
        }

    def lag(self, job: str, topics: Collection[str]) -> Lag:
        backlogs = self.backlogs(job, self.positions(job, self.partitions(*topics))).values()
        return Lag(
            sum(backlog.records for backlog in backlogs),
            max(backlog.age_seconds(backlog.seen_at) for backlog in backlogs),
        )

    def _times_at(self, job: str, offsets: Mapping[Partition, int]) -> dict[Partition, float]:
        """A sealer's position moves once a period, so what was found last time is kept."""
        ids = {topic: self.topic_id(topic) for topic in {partition.topic for partition in offsets}}
        keys = {partition: (ids[partition.topic], partition, at) for partition, at in offsets.items()}
        times = {p: self._record_times[key] for p, key in keys.items() if key in self._record_times}
        if unknown := {partition: at for partition, at in offsets.items() if partition not in times}:
            times |= self._peek(job, unknown)
        self._record_times = {keys[partition]: moment for partition, moment in times.items()}
        return times

    def _visiting(self, job: str) -> closing[Consumer]:
        config = consumer_config(self.kafka, group=self.topics.group(job), committed_only=False)
        return closing(WatchedConsumer({**config, **_PEEKING}))

    def _peek(self, job: str, offsets: Mapping[Partition, int]) -> dict[Partition, float]:
        times, unread = {}, set(offsets)
        with self._visiting(job) as consumer:
            consumer.incremental_assign([TopicPartition(*partition, at) for partition, at in offsets.items()])
            deadline = time.monotonic() + self.timeout
            while unread:
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                for message in consumer.consume(BATCH_RECORDS, POLL_SECONDS):
                    if (partition := place_after(message)[0]) in unread:
                        unread.remove(partition)
                        consumer.incremental_unassign([TopicPartition(*partition)])
                        deadline = time.monotonic() + self.timeout
                        if not message.error():
                            times[partition] = message.timestamp()[1] / 1000
        return times
