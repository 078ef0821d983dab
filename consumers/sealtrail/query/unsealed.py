"""Reads the events that Kafka has and the archive has not. Nothing here is verified."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ms
from sealtrail.chain.excision import Offsets
from sealtrail.chain.links import Record
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.content import content_in, join
from sealtrail.events.schema import Event, Schema, known_schemas
from sealtrail.kafka import KafkaClient, Reader, Registry, resume_position
from sealtrail.kafka.reader import POLL_SECONDS
from sealtrail.kafka.registry import NoAnswerError
from sealtrail.reader import Archive
from sealtrail.reader.duplicates import Identity, content_hash, envelope_hash
from sealtrail.settings.sections import KafkaSettings

MAX_NAMED_UNDECODABLE = 10


class UnsealedEvent(NamedTuple):
    event: Event
    schema: Schema
    partition: Partition
    record: Record
    identity: Identity
    content_state: str

    @property
    def size(self) -> int:
        return len(self.record.value or b"") + sum(map(len, content_in(self.record.headers)))


class Unsealed:
    """Starts in each partition where the archive's last manifest ends, and goes on from call to call."""

    def __init__(
        self,
        kafka: KafkaSettings,
        archive: Archive,
        warn: Callable[[str], None],
        registry: Registry | None = None,
    ) -> None:
        self._client, self._archive, self._warn, self._registry = KafkaClient(kafka), archive, warn, registry
        self.positions = {
            partition: (head.log.topic_id, head.offsets.end)
            for partition, head in archive.last_manifests.items()
        }
        self._cut_back: set[Partition] = set()
        self._undecodable = 0

    def topics(self) -> list[str]:
        """The events topics that are in use."""
        client = self._client
        with client.wrap_errors("looking for events that are not sealed yet"):
            found = client.in_use(client.topics.all_events)
            for topic in {partition.topic for partition in self.positions}.intersection(
                client.topics.all_events
            ):
                if topic not in found:
                    client.describe(topic)  # raises Kafka's refusal, or its events would be missed unseen
        return found

    def count(self) -> int:
        """How many records `read` would meet."""
        with self._client.wrap_errors("looking for events that are not sealed yet"):
            return sum(len(offsets) for _, offsets in self._unread().values())

    def read(self, since: datetime | None = None) -> Iterator[UnsealedEvent]:
        """Up to where each partition ends now. With `since`, it passes over what Kafka received before."""
        client = self._client
        with client.wrap_errors("reading the events that are not sealed yet"):
            unread = {partition: at for partition, at in self._unread().items() if at[1]}
            if not unread:
                return
            starts = {partition: offsets.start for partition, (_, offsets) in unread.items()}
            ends = {partition: offsets.stop for partition, (_, offsets) in unread.items()}
            excised = {partition: self._excised(partition) for partition in unread}
            with Reader(client.kafka, group=client.topics.group("alerts"), committed_only=False) as reader:
                if since:
                    for partition, start in starts.items():
                        first = reader.offset_at(partition, to_ms(since))
                        starts[partition] = ends[partition] if first is None else max(start, first)
                for partition, records in reader.read_range(starts, ends):
                    read_at = time.monotonic()
                    for record in records:
                        try:
                            yield self._decode(
                                partition, record, read_at, record.offset in excised[partition]
                            )
                        except FormatError as error:
                            self._name_undecodable(f"{partition} offset {record.offset}: {error}")
        self.positions |= {partition: (topic_id, at.stop) for partition, (topic_id, at) in unread.items()}

    def _unread(self) -> dict[Partition, tuple[str, range]]:
        """Each partition's topic id, and its offsets that are neither sealed nor read."""
        client, unread = self._client, {}
        ids = {topic: client.topic_id(topic) for topic in self.topics()}
        partitions = client.partitions(*ids)
        starts, ends = client.starts(partitions), client.ends(partitions)
        for partition in partitions:
            topic_id = ids[partition.topic]
            saved_id, saved = self.positions.get(partition, (topic_id, 0))
            start, gap = resume_position(
                saved, starts[partition], ends[partition], same_topic=saved_id == topic_id
            )
            if gap == "truncated":
                self._cut_back.add(partition)
            elif gap == "loss":
                self._warn(
                    f"Neither Kafka nor the archive has offsets {saved} to {start - 1} of {partition}."
                )
                self.positions[partition] = (topic_id, start)
            unread[partition] = (topic_id, range(start, ends[partition]))
        return unread

    def _excised(self, partition: Partition) -> Offsets:
        """Kafka keeps excised content until its retention ends.

        Reading starts after what is sealed, but meets such records if their manifest is newer than the last
        one that was found, or if the log was cut back.
        """
        if partition.topic != self._client.topics.erasable_events:
            return Offsets(())
        self._archive.excisions.refresh()
        head = self._archive.last_manifests.get(partition)
        passed = -1 if head is None or partition in self._cut_back else head.sequence
        targets = (target for file in self._archive.excisions.found.files for target in file.excision.targets)
        met = (target for target in targets if target.place[0] == partition and target.sequence > passed)
        return Offsets(run for target in met for run in Offsets.parse(target.offsets).runs)

    def _decode(self, partition: Partition, record: Record, read_at: float, excised: bool) -> UnsealedEvent:
        value, is_split = record.value or b"", partition.topic == self._client.topics.erasable_events
        schema = schema_for(value, self._schemas(value, record.time_ms, read_at))
        event = envelope = schema.read(value)
        state = "excised" if excised else "present"
        if is_split and not excised:
            try:
                event = join(envelope, content_in(record.headers))
            except FormatError:
                state = "unreadable"
        identity = Identity(
            envelope_hash(envelope, is_split=is_split), None if excised else content_hash(event)
        )
        return UnsealedEvent(event, schema, partition, record, identity, state)

    def _schemas(self, value: bytes, time_ms: int, read_at: float) -> Mapping[bytes, Schema]:
        if self._registry:
            with suppress(NoAnswerError):  # the record is then named as undecodable
                return self._registry.schemas_for(value, time_ms, read_at, lambda _: time.sleep(POLL_SECONDS))
        return known_schemas()

    def _name_undecodable(self, record: str) -> None:
        self._undecodable += 1
        if self._undecodable <= MAX_NAMED_UNDECODABLE:
            self._warn(f"undecodable, and not sealed yet: {record}")
        elif self._undecodable == MAX_NAMED_UNDECODABLE + 1:
            self._warn("More records that are not sealed yet are undecodable.")
