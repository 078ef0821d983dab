"""Records from the verified archive where it has them, and from Kafka where it does not."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from sealtrail.alerts.topics import Alert, latest_alerts, parse_alert
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, Span, format_ns, to_ns
from sealtrail.errors import UnavailableError
from sealtrail.events.schema import Schema, known_schemas
from sealtrail.kafka.client import BATCH_RECORDS, POLL_SECONDS, KafkaClient, place_after
from sealtrail.kafka.registry import Registry
from sealtrail.reader.archive import Archive, records_in
from sealtrail.reader.rows import place_row
from sealtrail.settings.sections import KafkaSettings

ALL_OFFSETS = range(2**63 - 1)


class Found(NamedTuple):
    offset: int
    value: bytes
    schemas: Mapping[bytes, Schema]
    place: dict[str, Any]


class Sources:
    """One that fails is not asked again. `outage` and `notes` then say so, and the other goes on."""

    def __init__(
        self, kafka: KafkaSettings, archive: Archive | None, registry: Registry | None = None
    ) -> None:
        self._registry = registry
        self.notes: list[str] = []
        self.outage: UnavailableError | None = None
        self._cluster = KafkaClient(kafka)
        self._archive = archive
        self._failed: set[str] = set()
        self.topic = self._cluster.topics.events

    def live_alerts(self) -> Iterator[Alert]:
        with self._asking("Kafka"):
            yield from latest_alerts(self._cluster.kafka)

    def sealed_alerts(self, span: Span) -> Iterator[Alert]:
        if archive := self._usable_archive():
            with self._asking("The archive"):
                for sealed in archive.manifests("alerts", span):
                    values = (entry.record.value or b"" for entry in archive.records(sealed))
                    yield from filter(None, map(parse_alert, values))

    def partitions(self) -> list[int]:
        if "Kafka" not in self._failed:
            with self._asking("Kafka"):
                return [partition.number for partition in self._cluster.partitions(self.topic)]
        if archive := self._usable_archive():
            with self._asking("The archive"):
                return [part.number for part in archive.heads if part.topic == self.topic]
        return []

    def records(self, partition: int, span: Span, offsets: range, holding: bytes) -> Iterator[Found]:
        """In offset order, those of the events topic within both bounds whose value holds these bytes."""
        position, where = offsets.start, Partition(self.topic, partition)
        if archive := self._usable_archive():
            with self._asking("The archive"):
                for sealed in archive.manifests_of(where, span) if where in archive.heads else ():
                    manifest = sealed.manifest
                    start, end = (
                        max(manifest.offsets.start, position),
                        min(manifest.offsets.end, offsets.stop),
                    )
                    if start >= end or (data := archive.segment(sealed).data) is None:
                        continue
                    yield from self._live(partition, span, range(position, start), holding)
                    schemas = archive.schemas(manifest)
                    for entry in records_in(manifest, data):
                        offset, time_ms, _, _, value = entry.record
                        if start <= offset < end and holding in (value or b"") and span.holds(time_ms):
                            place = {**place_row(manifest, entry), "sealed": True}
                            yield Found(offset, value or b"", schemas, place)
                    position = end
        yield from self._live(partition, span, range(position, offsets.stop), holding)

    def _live(self, number: int, span: Span, offsets: range, holding: bytes) -> Iterator[Found]:
        if not offsets or "Kafka" in self._failed:
            return
        cluster, partition = self._cluster, Partition(self.topic, number)
        with self._asking("Kafka"):
            if partition not in cluster.partitions(self.topic):
                return
            log_end = cluster.ends([partition])[partition]
            reader = cluster.reader({}, group=cluster.topics.group("alerts"), committed_only=False)
            with closing(reader):

                def offset_at(time_ms: int) -> int:
                    wanted = [TopicPartition(*partition, max(time_ms, 0))]
                    offset = reader.offsets_for_times(wanted, cluster.timeout)[0].offset
                    return log_end if offset < 0 else offset

                position = max(offsets.start, offset_at(to_ns(span.since) // NS_PER_MS if span.since else 0))
                end = min(offsets.stop, offset_at(to_ns(span.until) // NS_PER_MS) if span.until else log_end)
                if position < end:
                    reader.assign([TopicPartition(*partition, position)])
                moved = time.monotonic()
                while position < end:
                    messages, read_at = reader.consume(BATCH_RECORDS, POLL_SECONDS), time.monotonic()
                    for message in messages:
                        position, value = place_after(message)[1], message.value() or b""
                        if not message.error() and position <= end and holding in value:
                            place = {
                                "topic": self.topic,
                                "partition": number,
                                "offset": position - 1,
                                "broker_time": format_ns(message.timestamp()[1] * NS_PER_MS),
                                "sealed": False,
                            }
                            schemas = self._schemas(value, message.timestamp()[1], read_at)
                            yield Found(position - 1, value, schemas, place)
                        moved = time.monotonic()
                    if time.monotonic() - moved > cluster.timeout:
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _schemas(self, value: bytes, time_ms: int, read_at: float) -> Mapping[bytes, Schema]:
        if self._registry and "The registry" not in self._failed:
            with self._asking("The registry"):
                return self._registry.schemas_for(value, time_ms, read_at, lambda _: time.sleep(POLL_SECONDS))
        return known_schemas()

    def _usable_archive(self) -> Archive | None:
        return None if "The archive" in self._failed else self._archive

    @contextmanager
    def _asking(self, source: str) -> Iterator[None]:
        try:
            with self._cluster.doing("reading the evidence"):
                yield
        except UnavailableError as error:
            self._failed.add(source)
            self.outage = error
            self.notes.append(f"{source} could not be read, so this may be incomplete. {error}")
