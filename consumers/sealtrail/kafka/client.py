"""How the detectors read and write Kafka outside a transaction, and learn the broker's time."""

import time
from collections.abc import Iterable, Iterator
from itertools import filterfalse, groupby
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
    murmur2,
)

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Records
from sealtrail.kafka.admin import Admin
from sealtrail.kafka.headers import headers_of
from sealtrail.kafka.liveness import WatchedConsumer
from sealtrail.kafka.publisher import Publisher
from sealtrail.kafka.reader import Reader
from sealtrail.kafka.transactions import ABORT_SECONDS
from sealtrail.kafka_client import consumer_config
from sealtrail.ocsf.alert import Notice
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import PIPELINE, Topics

BATCH_RECORDS = 2000
POLL_SECONDS = 0.05
_READER = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 16_384}


class Run(NamedTuple):
    """Records that follow each other in one partition, and where the reader stands after them."""

    partition: Partition
    records: list[Any]
    position: int


class KafkaClient(Admin):
    def __init__(self, kafka: KafkaSettings) -> None:
        super().__init__(kafka)
        self.topics = Topics(kafka.topic_prefix)
        self._publisher = Publisher(kafka, streaming=False)

    def broker_time_ms(self) -> int:
        """The time that a broker stamps on a record now. The local clock may differ."""
        return self.append(self.topics.detector_state, b"clock", b"").timestamp()[1]

    def notify(self, notice: Notice) -> None:
        """Publish a finding about the pipeline, outside any transaction."""
        uid, finding = notice
        self.append(self.topics.alerts(PIPELINE), uid.encode(), finding)

    def append(self, topic: str, key: bytes | None, value: bytes) -> Message:
        """Write one record outside any transaction, and wait for the broker's answer."""
        return self._publisher.append(topic, key, value)

    def read_topics(
        self, topics: Iterable[str], *, group: str, follow: bool = False
    ) -> Iterator[tuple[Partition, Records] | None]:
        """Yield the committed records of whole topics, up to all that was written before this call.

        It waits for a transaction that was open then. With `follow` it never ends, and yields None in pauses.
        """
        partitions = self.partitions(*topics)
        starts, ends = self.starts(partitions), self.ends(partitions)
        if not follow and starts == ends:
            return
        with Reader(self.kafka, group=group, committed_only=True) as reader:
            if not follow:
                yield from reader.read_range(starts, ends, ABORT_SECONDS)
                return
            for batches in reader.follow(starts):
                yield from ((partition, batch.records) for partition, batch in batches.items())
                if not batches:
                    yield None

    def reader(self, starts: dict[Partition, int], *, group: str, committed_only: bool) -> WatchedConsumer:
        """A consumer that joins no group and never seeks, so no batch holds records from before a move."""
        config = consumer_config(self.kafka, group=group, committed_only=committed_only)
        consumer = WatchedConsumer({**_READER, **config})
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
        positions = self.starts(partitions)
        unread = {part: end for part, end in self.ends(partitions).items() if end > positions[part]}
        if not (unread or follow):
            return
        reader = self.reader(positions, group=group, committed_only=True)
        try:
            moved = time.monotonic()
            while unread or follow:
                if reader.stranded:
                    reader.close()
                    reader = self.reader(positions, group=group, committed_only=True)
                if not (batch := reader.consume(BATCH_RECORDS, POLL_SECONDS)):
                    if not follow and time.monotonic() - moved > self.timeout + patience_seconds:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                    yield None
                    continue
                for message in batch:
                    partition, position = place_after(message)
                    positions[partition] = position
                    if not message.error():
                        yield message
                    if position >= unread.get(partition, 0):
                        unread.pop(partition, None)
                moved = time.monotonic()
        finally:
            reader.close()


def read_runs(reader: Consumer, wait_seconds: float) -> Iterator[Run]:
    """One batch from a reader of one topic. `map` keeps the work on each message out of Python."""
    for _, same in groupby(reader.consume(BATCH_RECORDS, wait_seconds), Message.partition):
        messages: list[Any] = list(same)
        for message in filter(Message.error, messages):
            place_after(message)  # raises, unless it only marks the partition's end
        partition, position = place_after(messages[-1])
        messages = list(filterfalse(Message.error, messages))
        times_ms = [time_ms for _, time_ms in map(Message.timestamp, messages)]
        values = [value or b"" for value in map(Message.value, messages)]
        headers = headers_of(messages, unreadable=None)  # the archive too holds no signature then
        columns: Any = (map(Message.offset, messages), times_ms, values, headers, values)
        yield Run(partition, list(zip(*columns, strict=True)), position)


def place_after(message: Message) -> tuple[Partition, int]:
    """Where a reader stands after this record, or at this end of a partition. Raises any other error."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    offset = message.offset() or 0
    return Partition(message.topic() or "", message.partition() or 0), offset if error else offset + 1


def partition_of(agent_id: str, partition_count: int) -> int:
    """The partition to which recorders, and Java clients, send this agent's events."""
    return murmur2(agent_id.encode(), partition_count)
