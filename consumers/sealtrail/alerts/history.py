"""Whole topics: from Kafka as far back as it goes, and from the verified archive before that."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sealtrail.alerts.sealed_days import Published, read_days
from sealtrail.alerts.triage import Ledger
from sealtrail.base.partition import Partition
from sealtrail.base.times import from_ms
from sealtrail.chain.links import Record
from sealtrail.chain.manifest import Content, Manifest
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode
from sealtrail.events.schema import Event
from sealtrail.kafka import KafkaClient, Reader, resume_position
from sealtrail.kafka.transactions import ABORT_SECONDS
from sealtrail.officers import Officers
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader import Archive


class TopicHistory:
    def __init__(self, client: KafkaClient, topics: Collection[str], group: str, content: Content) -> None:
        self._client, self._topics, self._group, self._content = client, topics, group, content
        self.topic_ids: set[str] = set()  # of the topics that records came from
        self._reached_ms: int | None = None  # the archive has been read from this time on
        self._read: dict[tuple[str, int], range] = {}  # the offsets read, by topic id and partition
        self._first_ms: dict[tuple[str, int], int] = {}  # the time of the first record read, likewise

    @property
    def has_dropped(self) -> bool:
        return any(offsets.start for offsets in self._read.values())

    def read_new(self) -> Iterator[tuple[Partition, Record]]:
        """The committed records that Kafka has gained since the last call. Use it within `wrap_errors`."""
        client, topics = self._client, self._client.in_use(self._topics)
        ids = {topic: client.topic_id(topic) for topic in topics}
        self.topic_ids.update(ids.values())
        partitions = client.partitions(*topics)
        firsts, ends = client.starts(partitions), client.ends(partitions)
        starts, read = {}, {}
        for partition in partitions:
            before = self._read.get(key := (ids[partition.topic], partition.number))
            resume = resume_position(
                None if before is None else before.stop, firsts[partition], ends[partition]
            )
            starts[partition] = resume.offset
            read[key] = range(
                resume.offset if before is None or resume.gap else before.start, ends[partition]
            )
        if starts != ends:
            with Reader(client.kafka, group=self._group, committed_only=True) as reader:
                for partition, records in reader.read_range(starts, ends, ABORT_SECONDS):
                    self._first_ms.setdefault((ids[partition.topic], partition.number), records.times_ms[0])
                    yield from ((partition, record) for record in records)
        self._read = read

    def read_dropped(self, archive: Archive, since_ms: int, cache: Path | None) -> Iterator[Published]:
        """The sealed records from that time on that no call has given yet. Others may come too."""
        if self._reached_ms is not None and self._reached_ms <= since_ms:
            return
        for partition in archive.partitions(self._content):
            until_ms = self._reached_ms
            if until_ms is None and (last := archive.last_manifests.get(partition)):
                self.topic_ids.add(last.log.topic_id)
                until_ms = self._read_from_ms(last)
            if until_ms is None or since_ms < until_ms:
                until = None if until_ms is None else from_ms(until_ms)
                yield from read_days(archive, partition, from_ms(since_ms), until, cache)
        self._reached_ms = since_ms

    def _read_from_ms(self, last: Manifest) -> int | None:
        """The time from which Kafka gave all that is sealed up to this manifest, if there is such a time."""
        key = (last.log.topic_id, last.log.partition)
        read = self._read.get(key)
        if read is None or read.stop < last.offsets.end:
            return None
        if read.start == 0 and last.log.generation == 0:
            return 0
        return self._first_ms[key] + 1 if key in self._first_ms else None


class ActHistory:
    """Keeps a ledger up to date with the control topic."""

    def __init__(
        self,
        client: KafkaClient,
        group: str,
        officers: Callable[[], Officers] = Officers,
        *,
        silences_only: bool = False,
    ) -> None:
        self._officers = functools.cache(officers)  # asked only once an act has a signature
        self.ledger = Ledger()
        self._client = client
        self._history = TopicHistory(client, [client.topics.control], group, "control")
        # How the actions' names start. Looking for these spares decoding the other records.
        self._marks = (b"silence_",) if silences_only else (b"silence_", b"alert_")

    @property
    def has_dropped(self) -> bool:
        return self._history.has_dropped

    def refresh(self) -> None:
        with self._client.wrap_errors("reading the control topic"):
            for _, record in self._history.read_new():
                self._add(record)

    def reach_back(self, archive: Archive, since_ms: int, cache: Path | None) -> None:
        for record in self._history.read_dropped(archive, since_ms, cache):
            self._add(record)

    def _add(self, record: Record | Published) -> None:
        if any(mark in (record.value or b"") for mark in self._marks):
            with suppress(FormatError):
                event = decode(record.value)
                self.ledger.add(event, record.time_ms, lambda: self._is_signed(event, record.time_ms))

    def _is_signed(self, event: Event, time_ms: int) -> bool:
        acts = (RecordedAct(event, time_ms, topic_id) for topic_id in self._history.topic_ids)
        return any(act.signature and act.is_signed(self._officers()) for act in acts)
