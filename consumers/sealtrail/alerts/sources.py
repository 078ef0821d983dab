"""Records from the verified archive where it has them, and from Kafka where it does not."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from sealtrail.alerts.topics import PublishedAlert, latest_alerts, latest_of
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, Span, format_ns, to_ms
from sealtrail.errors import InvalidInputError, NotFoundError, UnavailableError
from sealtrail.events.content import content_in
from sealtrail.events.schema import Schema, known_schemas
from sealtrail.kafka import KafkaClient, Reader, Registry
from sealtrail.kafka.reader import POLL_SECONDS
from sealtrail.ocsf import parse_alert
from sealtrail.reader import Archive, read_sealed_alerts
from sealtrail.reader.events import place_row
from sealtrail.settings.sections import KafkaSettings

ALL_OFFSETS = range(2**63 - 1)
_LISTED_IDS = 5


class Found(NamedTuple):
    offset: int
    value: bytes
    schemas: Mapping[bytes, Schema]
    place: dict[str, Any]
    content: Sequence[bytes] = ()  # its content headers, if it is of the erasable topic
    content_state: str = "present"


class Sources:
    """A source that fails is not asked again. The other is still used, and `notes` says what failed."""

    def __init__(
        self, kafka: KafkaSettings, archive: Archive | None, registry: Registry | None = None
    ) -> None:
        self._registry = registry
        self.notes: list[str] = []
        self._outage: UnavailableError | None = None
        self._client = KafkaClient(kafka)
        self._archive = archive
        self._failed: set[str] = set()
        self.topics = self._client.topics.all_events

    def find_alert(self, prefix: str, span: Span) -> PublishedAlert:
        """Look in Kafka first. It keeps alerts only for days, so look in this span of the archive next."""
        if not (prefix := prefix.strip().lower()):
            raise InvalidInputError("Give an alert's id, or its first few characters.")
        for published in (self._live_alerts(), self._sealed_alerts(span)):
            found = latest_of(one for one in published if one.alert.uid.startswith(prefix))
            if len(found) == 1:
                return found[0]
            if found:
                ids = ", ".join(one.alert.uid for one in found[:_LISTED_IDS])
                raise InvalidInputError(
                    f"{len(found):,} alerts' ids start with {prefix}.", fix=f"Give more of one: {ids}"
                )
        raise self._outage or NotFoundError(
            f"No alert's id starts with {prefix}.", fix="`sealtrail alerts` lists them."
        )

    def _live_alerts(self) -> Iterator[PublishedAlert]:
        with self._noting_outage("Kafka"):
            yield from latest_alerts(self._client.kafka)

    def _sealed_alerts(self, span: Span) -> Iterator[PublishedAlert]:
        if archive := self._usable_archive():
            with self._noting_outage("The archive"):
                for found in read_sealed_alerts(archive, span):
                    if alert := parse_alert(found.value):
                        yield PublishedAlert(alert, found.value)

    def partitions(self) -> list[Partition]:
        if "Kafka" not in self._failed:
            with self._noting_outage("Kafka"):
                return self._client.partitions(*self._client.in_use(self.topics))
        if archive := self._usable_archive():
            with self._noting_outage("The archive"):
                return [partition for partition in archive.heads if partition.topic in self.topics]
        return []

    def records(self, partition: Partition, span: Span, offsets: range, containing: bytes) -> Iterator[Found]:
        """One partition's events within the span and the offsets, whose value contains these bytes."""
        position = offsets.start
        if archive := self._usable_archive():
            with self._noting_outage("The archive"):
                for sealed in archive.manifests_of(partition, span) if partition in archive.heads else ():
                    manifest = sealed.manifest
                    start, end = (
                        max(manifest.offsets.start, position),
                        min(manifest.offsets.end, offsets.stop),
                    )
                    if start >= end or (opened := archive.open(sealed)).data is None:
                        continue
                    yield from self._live(partition, span, range(position, start), containing)
                    schemas = archive.schemas(manifest)
                    for entry in opened.records():
                        offset, time_ms, _, _, value = entry.record
                        if start <= offset < end and containing in (value or b"") and span.holds(time_ms):
                            place = {**place_row(manifest, entry), "sealed": True}
                            yield Found(offset, value or b"", schemas, place, entry.content, entry.state)
                    position = end
        yield from self._live(partition, span, range(position, offsets.stop), containing)

    def _live(self, partition: Partition, span: Span, offsets: range, containing: bytes) -> Iterator[Found]:
        if not offsets or "Kafka" in self._failed:
            return
        client = self._client
        is_split = partition.topic == client.topics.erasable_events
        with self._noting_outage("Kafka"):
            if partition not in client.partitions(*client.in_use([partition.topic])):
                return
            log_end = client.ends([partition])[partition]
            with Reader(client.kafka, group=client.topics.group("alerts"), committed_only=False) as reader:

                def offset_at(moment: datetime | None) -> int:
                    offset = reader.offset_at(partition, to_ms(moment) if moment else 0)
                    return log_end if offset is None else offset

                start = max(offsets.start, offset_at(span.since))
                end = min(offsets.stop, offset_at(span.until) if span.until else log_end)
                for _partition, records in reader.read_range({partition: start}, {partition: end}):
                    read_at = time.monotonic()
                    for offset, time_ms, _, headers, stored in records:
                        if containing in (value := stored or b""):
                            place = {
                                "topic": partition.topic,
                                "partition": partition.number,
                                "offset": offset,
                                "broker_time": format_ns(time_ms * NS_PER_MS),
                                "sealed": False,
                            }
                            schemas = self._schemas(value, time_ms, read_at)
                            yield Found(
                                offset, value, schemas, place, content_in(headers) if is_split else ()
                            )

    def _schemas(self, value: bytes, time_ms: int, read_at: float) -> Mapping[bytes, Schema]:
        if self._registry and "The registry" not in self._failed:
            with self._noting_outage("The registry"):
                return self._registry.schemas_for(value, time_ms, read_at, lambda _: time.sleep(POLL_SECONDS))
        return known_schemas()

    def _usable_archive(self) -> Archive | None:
        return None if "The archive" in self._failed else self._archive

    @contextmanager
    def _noting_outage(self, source: str) -> Iterator[None]:
        try:
            with self._client.wrap_errors("reading the evidence"):
                yield
        except UnavailableError as error:
            self._failed.add(source)
            self._outage = error
            self.notes.append(f"{source} could not be read, so this may be incomplete. {error}")
