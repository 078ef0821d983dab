"""The sealer's Source, on a real Kafka.

Its consumers are only ever assigned by hand, between polls. A group's rebalance in the middle of a batch
could leave stale records in it, and a gap in offsets would then pass for transaction markers.
"""

import logging
import time
from collections.abc import Collection, Iterator
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Headers
from sealtrail.chain.manifest import Content
from sealtrail.chain.records import Records
from sealtrail.errors import ConfigError
from sealtrail.kafka.admin import EARLIEST, LATEST, Admin, MissingTopicError, id_of, refused_settings
from sealtrail.kafka.headers import ClientHeaders, headers_of
from sealtrail.kafka.liveness import WatchedConsumer
from sealtrail.kafka_client.config import consumer_config, kafka_unavailable, producer_config
from sealtrail.sealer.interfaces import Batch, TopicState
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

POLL_RECORDS = 4000
POLL_SECONDS = 0.05
# Bounds what librdkafka holds in memory, whatever the backlog.
_TUNING = {
    "queued.max.messages.kbytes": 16_384,
    "fetch.max.bytes": 4 << 20,
    "fetch.queue.backoff.ms": 5,
    "fetch.wait.max.ms": 100,
}
UNREADABLE_HEADERS = "sealtrail-unreadable-headers"

log = logging.getLogger(__name__)


def sealed_topics(kafka: KafkaSettings) -> dict[str, Content]:
    topics = Topics(kafka.topic_prefix)
    return {topics.events: "events", topics.control: "control", **dict.fromkeys(topics.all_alerts, "alerts")}


class KafkaSource:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._timeout = kafka.timeout_seconds
        self._contents = sealed_topics(kafka)
        self._checkpoints_topic = Topics(kafka.topic_prefix).checkpoints
        self._checkpoints_read: dict[int, int] = {}
        self._cluster_ids: dict[str, str] = {}
        self._started: set[Partition] = set()
        # Made on first use: Kafka fails an idempotent producer whose login may write nowhere.
        self._producer: Producer | None = None
        self._admin = Admin(kafka)
        try:
            self._consumers = {committed: self._consumer(committed) for committed in (False, True)}
        except KafkaException as error:
            raise refused_settings(error) from None

    def _consumer(self, committed_only: bool) -> WatchedConsumer:
        group = Topics(self._kafka.topic_prefix).group("sealer")
        return WatchedConsumer(
            {**_TUNING, **consumer_config(self._kafka, group=group, committed_only=committed_only)}
        )

    def _committed_only(self, partition: Partition) -> bool:
        return self._contents.get(partition.topic) == "alerts"

    def describe(self, topic: str) -> TopicState | None:
        with self._admin.doing(f"describing {topic}"):
            try:
                found = self._admin.describe(topic)
            except MissingTopicError:
                return None
            if (settings := self._admin.configs([topic]).get(topic)) is None:
                return None
            if (topic_id := id_of(found)) not in self._cluster_ids:
                cluster = self._admin.client.describe_cluster(request_timeout=self._timeout).result()
                self._cluster_ids[topic_id] = cluster.cluster_id
        return TopicState(
            self._cluster_ids[topic_id],
            topic_id,
            len(found.partitions),
            settings["cleanup.policy"],
            settings["message.timestamp.type"],
        )

    def partitions(self, topic: str) -> list[Partition]:
        with self._admin.doing(f"describing {topic}"):
            return self._admin.partitions(topic)

    def earliest_offset(self, partition: Partition) -> int:
        with self._admin.doing(f"asking where {partition} starts"):
            return int(self._list_offsets([partition], EARLIEST)[partition].result().offset)

    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        with self._admin.doing("asking where partitions end"):
            futures = self._list_offsets(partitions, LATEST)
            ends = {p: future.result().offset for p, future in futures.items() if not future.exception()}
            self._admin.suspect |= len(ends) < len(futures)
            if not ends:
                next(iter(futures.values())).result()
        return ends

    def _list_offsets(self, partitions: Collection[Partition], spec: Any) -> dict[Partition, Any]:
        futures: dict[Partition, Any] = {}
        for committed in (False, True):
            alike = [partition for partition in partitions if self._committed_only(partition) == committed]
            futures |= self._admin.ask_offsets(alike, spec, committed_only=committed)
        return futures

    def start(self, partition: Partition, offset: int) -> None:
        self.stop(partition)
        self._consumers[self._committed_only(partition)].incremental_assign(
            [TopicPartition(*partition, offset)]
        )
        self._started.add(partition)

    def stop(self, partition: Partition) -> None:
        if partition in self._started:
            self._started.remove(partition)
            self._consumers[self._committed_only(partition)].incremental_unassign(
                [TopicPartition(*partition)]
            )

    def poll(self) -> dict[Partition, Batch]:
        batches: dict[tuple[Any, Any], Batch] = {}
        for committed, consumer in self._consumers.items():
            if consumer.stranded:
                batches |= self._replace_consumer(committed)
            else:
                _sort_into(batches, consumer.consume(POLL_RECORDS, 0 if committed else POLL_SECONDS))
        # Serves delivery reports, and empties the queues of clients that are never otherwise polled.
        if self._producer is not None:
            self._producer.poll(0)
        self._admin.client.poll(0)
        return {Partition(*place): batch for place, batch in batches.items()}

    def _replace_consumer(self, committed_only: bool) -> dict[tuple[Any, Any], Batch]:
        """Its partitions fail, so that each is started again from what is sealed."""
        self._consumers[committed_only].close()
        self._consumers[committed_only] = self._consumer(committed_only)
        lost = {partition for partition in self._started if self._committed_only(partition) == committed_only}
        self._started -= lost
        return {partition: Batch(error="its client had lost every broker") for partition in lost}

    def new_checkpoints(self) -> Iterator[bytes]:
        ends = self._checkpoint_ends()
        unread = {n: end for n, end in ends.items() if end != self._checkpoints_read.get(n, 0)}
        if not unread:
            return
        consumer = self._consumer(committed_only=False)
        try:
            consumer.assign(
                [TopicPartition(self._checkpoints_topic, n, self._unread_from(n, unread[n])) for n in unread]
            )
            deadline = time.monotonic() + self._timeout
            while unread:
                batches: dict[tuple[Any, Any], Batch] = {}
                if not consumer.stranded:
                    _sort_into(batches, consumer.consume(POLL_RECORDS, 0.01))
                if time.monotonic() > deadline or any(batch.error for batch in batches.values()):
                    self._checkpoints_read.clear()
                    raise kafka_unavailable(self._kafka, "reading checkpoints", "they did not arrive")
                for (_, number), batch in batches.items():
                    yield from filter(None, batch.records.values)
                    self._checkpoints_read[number] = batch.read_to
                    deadline = time.monotonic() + self._timeout
                    if batch.read_to >= unread.get(number, 0):
                        unread.pop(number, None)
        finally:
            consumer.close()

    def _checkpoint_ends(self) -> dict[int, int]:
        self._flush()
        partitions = self.partitions(self._checkpoints_topic)
        ends = self.end_offsets(partitions)
        if len(ends) < len(partitions):
            raise kafka_unavailable(self._kafka, "reading checkpoints", "a partition has no leader")
        return {partition.number: end for partition, end in ends.items()}

    def _unread_from(self, number: int, end: int) -> int:
        offset = self._checkpoints_read.get(number, 0)
        return offset if 0 < offset < end else OFFSET_BEGINNING

    def publish_checkpoint(self, origin: str, note: str) -> None:
        self.publish(self._checkpoints_topic, origin, note.encode())

    def publish(self, topic: str, key: str, value: bytes, *, wait: bool = False) -> None:
        """A failure is logged and stops nothing: the archive holds the same facts."""

        def report(error: object, _: object) -> None:
            if error:
                log.warning("Could not publish to %s (%s). Check the topic and its ACLs.", topic, error)

        try:
            if self._producer is None:
                self._producer = Producer(producer_config(self._kafka))
            self._producer.produce(topic, value, key.encode(), on_delivery=report)
        except (KafkaException, BufferError) as error:
            report(error, None)
        if wait:
            self._flush()

    def _flush(self) -> None:
        if self._producer is not None:
            self._producer.flush(self._timeout)

    def close(self) -> None:
        self._flush()
        for consumer in self._consumers.values():
            consumer.close()


def _sort_into(batches: dict[tuple[Any, Any], Batch], messages: list[Any]) -> None:
    """Takes a run of one partition's messages at a time, which keeps the per-message work in C."""
    kinds = zip(
        map(Message.topic, messages),
        map(Message.partition, messages),
        map(bool, map(Message.error, messages)),
        strict=True,
    )
    end = 0
    for (topic, number, is_error), same in groupby(kinds):
        start, end = end, end + len(list(same))
        run = messages[start:end]
        if topic is None or number is None:
            if fatal := next((message.error() for message in run if message.error().fatal()), None):
                raise ConfigError(
                    f"Kafka's client has failed for good ({fatal.str()}).", fix="Start the sealer again."
                )
            continue
        batch = batches.setdefault((topic, number), Batch())
        if batch.error:
            continue  # librdkafka steps over a batch that fails its CRC, and goes on
        if not is_error:
            _extend(batch.records, run)
            batch.read_to = batch.records.offsets[-1] + 1
        for message in run if is_error else ():
            if message.error().code() != KafkaError._PARTITION_EOF:
                batch.error = message.error().str()
                break
            batch.read_to = message.offset()


def _extend(records: Records, run: list[Any]) -> None:
    headers = headers_of(run, unreadable=[(UNREADABLE_HEADERS, None)])
    records.offsets += map(Message.offset, run)  # type: ignore[arg-type]  # only errors have none
    records.times_ms += map(itemgetter(1), map(Message.timestamp, run))
    records.keys += map(Message.key, run)
    records.headers += map(_encoded, headers) if any(headers) else repeat((), len(run))
    records.values += map(Message.value, run)


def _encoded(headers: ClientHeaders) -> Headers:
    return tuple((name.encode(), value) for name, value in headers) if headers else ()
