"""The one way to read records from Kafka.

A reader joins no group: its caller says which partitions to read, and from where, between two polls. If a
group assigned them, a rebalance during a poll could leave stale records in a batch, and the sealer would take
the resulting gap in offsets for transaction markers.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Headers, Record, Records
from sealtrail.kafka.admin import timed_out
from sealtrail.kafka_client import ReplaceableClient, consumer_config
from sealtrail.settings.sections import KafkaSettings

BEGINNING = OFFSET_BEGINNING  # as a start: the oldest record that the partition still has
BATCH_RECORDS = 2000
POLL_SECONDS = 0.05
LOST_BROKERS = "its client had lost every broker"
UNREADABLE_HEADERS = "sealtrail-unreadable-headers"
_RANGE_POLL_SECONDS = 0.01  # a poll lasts this long unless its batch fills, and most ranges are short
# Bounds what librdkafka holds in memory, whatever the backlog.
_TUNING = {
    "queued.max.messages.kbytes": 16_384,
    "fetch.max.bytes": 4 << 20,
    "fetch.queue.backoff.ms": 5,
    "fetch.wait.max.ms": 100,
}


@dataclass
class Batch:
    """What one poll brought from one partition. It may hold no records, and only say where the log ends."""

    records: Records = field(default_factory=Records)
    read_to: int = 0  # every record below this offset has been delivered
    error: str | None = None  # the records are good, but the partition must be started again after them


class Reader:
    """Use it in a `with` block, from one thread, within `Admin.wrap_errors` or a `GroupRunner`.

    For a bounded read, call `read_range`. For an endless one, call `follow`, or `start` and then `read`.
    `group` only names it to the broker's ACLs. `committed_only` hides open and aborted transactions.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        *,
        group: str,
        committed_only: bool,
        batch_records: int = BATCH_RECORDS,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        config = consumer_config(kafka, group=group, committed_only=committed_only)
        self.consumer = ReplaceableClient(
            Consumer, {**_TUNING, **config, **(overrides or {})}, Consumer.close, retry_seconds=0
        )
        self.closed = False
        self._timeout = kafka.timeout_seconds
        self._batch_records = batch_records
        self._started: set[Partition] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.consumer.close()

    def start(self, partition: Partition, offset: int) -> None:
        """Deliver the partition from `offset`, and nothing that was fetched before this call."""
        self.stop(partition)
        self.consumer.current.incremental_assign([TopicPartition(*partition, offset)])
        self._started.add(partition)

    def stop(self, partition: Partition) -> None:
        if partition in self._started:
            self._started.remove(partition)
            self.consumer.current.incremental_unassign([TopicPartition(*partition)])

    def poll(self, seconds: float = POLL_SECONDS) -> dict[Partition, Batch]:
        """The next batches. A partition fails alone, through `Batch.error`. A dead client fails them all."""
        if not self.consumer.dead:
            return self._sort(self.consumer.current.consume(self._batch_records, seconds))
        failed = {partition: Batch(error=LOST_BROKERS) for partition in self._started}
        if self.consumer.replace_if_dead():
            self._started.clear()
        else:
            for partition in failed:
                self.stop(partition)
            self.consumer.current.consume(1, seconds)  # passes the time, and reads its statistics
        return failed

    def read(self, seconds: float = POLL_SECONDS) -> dict[Partition, Batch]:
        """Like `poll`, but raises if any partition has failed."""
        batches = self.poll(seconds)
        for batch in batches.values():
            _raise_error_of(batch)
        return batches

    def read_range(
        self, starts: Mapping[Partition, int], ends: Mapping[Partition, int], extra_seconds: float = 0
    ) -> Iterator[tuple[Partition, Records]]:
        """Yield every record from each partition's start up to, and not including, its end.

        It raises if nothing arrives for kafka.timeout_seconds and `extra_seconds` more.
        """
        for partition, records in self._read_until(starts, ends, extra_seconds):
            if records.offsets[-1] >= ends[partition]:
                records = records[: sum(offset < ends[partition] for offset in records.offsets)]
            if records:
                yield partition, records

    def first_records(self, starts: Mapping[Partition, int]) -> dict[Partition, Record]:
        """Each partition's first record from its start on. One with only transaction markers is left out."""
        ends = {partition: start + 1 for partition, start in starts.items()}
        return {partition: next(iter(records)) for partition, records in self._read_until(starts, ends, 0)}

    def follow(
        self, starts: Mapping[Partition, int], seconds: float = POLL_SECONDS
    ) -> Iterator[dict[Partition, Batch]]:
        """Yield the batches of each poll, without end. If the client dies, a new one goes on in its place."""
        positions = dict(starts)
        for partition, offset in positions.items():
            self.start(partition, offset)
        while True:
            batches = self.poll(seconds)
            for partition, batch in list(batches.items()):
                if batch.error == LOST_BROKERS:
                    self.start(partition, positions[partition])
                    del batches[partition]
                else:
                    _raise_error_of(batch)
                    positions[partition] = batch.read_to
            yield batches

    def offset_at(self, partition: Partition, time_ms: int) -> int | None:
        """The offset of the first record with this broker time or a later one. None if there is none."""
        wanted = [TopicPartition(*partition, max(time_ms, 0))]
        offset = self.consumer.current.offsets_for_times(wanted, self._timeout)[0].offset
        return None if offset < 0 else offset

    def _read_until(
        self, starts: Mapping[Partition, int], ends: Mapping[Partition, int], extra_seconds: float
    ) -> Iterator[tuple[Partition, Records]]:
        unread = {partition: start for partition, start in starts.items() if start < ends[partition]}
        polls, moved_at = self.follow(unread, _RANGE_POLL_SECONDS), time.monotonic()
        while unread:
            for partition, batch in next(polls).items():
                if batch.records:
                    yield partition, batch.records
                if batch.read_to >= ends[partition]:
                    self.stop(partition)
                    unread.pop(partition, None)
                moved_at = time.monotonic()
            if time.monotonic() - moved_at > self._timeout + extra_seconds:
                raise timed_out()

    def _sort(self, messages: list[Any]) -> dict[Partition, Batch]:
        """Handles consecutive messages of one partition together, which keeps the work on each in C."""
        batches: dict[Partition, Batch] = {}
        kinds = zip(
            map(Message.topic, messages),
            map(Message.partition, messages),
            map(bool, map(Message.error, messages)),
            strict=True,
        )
        end = 0
        for (topic, number, is_error), same in groupby(kinds):
            start, end = end, end + len(list(same))
            alike = messages[start:end]
            if topic is None or number is None:  # an error of the client itself, which retries most
                self.consumer.failed |= any(message.error().fatal() for message in alike)
                continue
            batch = batches.setdefault(Partition(topic, number), Batch())
            if batch.error:
                continue  # librdkafka steps over records that fail their CRC, and delivers the next ones
            if not is_error:
                _extend(batch.records, alike)
                batch.read_to = batch.records.offsets[-1] + 1
            for message in alike if is_error else ():
                if message.error().code() != KafkaError._PARTITION_EOF:
                    batch.error = message.error().str()
                    break
                batch.read_to = message.offset()
        return batches


def _raise_error_of(batch: Batch) -> None:
    if batch.error:
        raise KafkaException(KafkaError(KafkaError._FAIL, batch.error))


def _extend(records: Records, messages: list[Any]) -> None:
    headers = _headers_of(messages)
    records.offsets += map(Message.offset, messages)  # type: ignore[arg-type]  # only errors have none
    records.times_ms += map(itemgetter(1), map(Message.timestamp, messages))
    records.keys += map(Message.key, messages)
    records.headers += map(_encoded, headers) if any(headers) else repeat((), len(messages))
    records.values += map(Message.value, messages)


def _headers_of(messages: list[Message]) -> list[Any]:
    """Works around a defect in Kafka's Python client. Call it only once for a message.

    On a header name that is not UTF-8, the client sets an error, and still keeps and returns a list with a
    hole in it. A call from Python code may miss the error, a second call raises none, and reading the hole
    ends the process. Such a message gets the one header UNREADABLE_HEADERS instead.
    """
    found: list[Any] = []
    each = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(each)  # keeps what came before an error
        except (SystemError, UnicodeError):
            found.append([(UNREADABLE_HEADERS, None)])
    return found


def _encoded(headers: list[tuple[str, bytes | None]] | None) -> Headers:
    if headers and len(headers) == 1:  # such as erasable content, and twice as fast
        [(name, value)] = headers
        return ((name.encode(), value),)
    return tuple([(name.encode(), value) for name, value in headers]) if headers else ()
