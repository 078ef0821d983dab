"""Goes through records for a person or a secret: events, operators' actions and alerts alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from sealtrail.base.partition import Partition
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.links import Record
from sealtrail.chain.manifest import Content
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.schema import Event, Schema, known_schemas
from sealtrail.people.person import Form, Wanted
from sealtrail.people.unsealed import unsealed_records
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader.archive import Archive
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.rows import parse_json_field, place_row
from sealtrail.sealer.kafka import KafkaSource, sealed_topics
from sealtrail.settings.sections import KafkaSettings


@dataclass
class Match:
    content: Content
    partition: Partition
    record: Record
    text: str  # all of the record's value
    forms: set[Form]
    event: Event | None  # None for an alert, or a record that does not decode
    resent: bool = False
    id_conflict: bool = False
    row: dict[str, Any] | None = None  # as `cat` prints it, if it is sealed and decodes

    @property
    def place(self) -> str:
        return f"{self.partition} offset {self.record.offset}"


class Search:
    """One search, which knows a re-sent copy wherever the first was. Close it afterwards."""

    def __init__(self, wanted: Wanted) -> None:
        self.saw_a_pseudonym = False  # anybody's
        self._wanted = wanted
        self._merger = Deduplicator()
        self._unsure = 0

    def sealed(
        self, archive: Archive, span: Span = ALL_TIME, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[Match]:
        """What does not verify is left out, and goes into `archive.report`."""
        for sealed in archive.manifests(None, span):
            manifest, schemas = sealed.manifest, archive.schemas(sealed.manifest)
            for entry in archive.records(sealed):
                if not span.holds(entry.record.time_ms):
                    continue
                if match := self._match(manifest.content, manifest.partition, entry.record, schemas):
                    if match.event:
                        schema = schema_for(entry.record.value, schemas)
                        found = SealedEvent(
                            match.event, schema, manifest, entry, id_conflict=match.id_conflict
                        )
                        match.row = found.row()
                    elif match.content == "alerts":
                        match.row = {"finding": parse_json_field(match.text)} | place_row(manifest, entry)
                    yield match
            advance(1)

    def unsealed(self, archive: Archive, kafka: KafkaSettings) -> Iterator[Match]:
        """What Kafka holds beyond the archive. Raises UnavailableError unless all of it was read."""
        topics = sealed_topics(kafka)
        with closing(KafkaSource(kafka)) as source:
            for partition, record in unsealed_records(archive, source, topics, kafka.timeout_seconds):
                if match := self._match(topics[partition.topic], partition, record, known_schemas()):
                    yield match

    @property
    def not_searched(self) -> list[str]:
        return [f"the clear text of records that do not decode ({self._unsure:,})"] if self._unsure else []

    def close(self) -> None:
        self._merger.close()

    def _match(
        self, content: Content, partition: Partition, record: Record, schemas: Mapping[bytes, Schema]
    ) -> Match | None:
        text, beside = (record.value or b"").decode(errors="replace"), _beside_the_value(record)
        if not self.saw_a_pseudonym:
            self.saw_a_pseudonym = any(kind != "secret" for kind, _ in ANY_MARK.findall(text))
        if not self._wanted.may_be_in(" ".join([text, *beside])):
            return None
        event = None if content == "alerts" else _decoded(record, schemas)
        if not (forms := self._wanted.forms_in({**(event or {"value": text}), "beside": beside})):
            # In raw bytes, a length can pass for a letter and hide where a word starts.
            self._unsure += event is None and content != "alerts"
            return None
        sighting = self._merger.see(event) if event else "first"
        return Match(
            content, partition, record, text, forms, event, sighting == "resent", sighting == "conflict"
        )


def _decoded(record: Record, schemas: Mapping[bytes, Schema]) -> Event | None:
    try:
        return schema_for(record.value, schemas).read(record.value or b"")
    except FormatError:
        return None


def _beside_the_value(record: Record) -> list[str]:
    """The key and other producers' headers are sealed too."""
    headers = [value for name, value in record.headers if not name.startswith(b"sealtrail")]
    return [value.decode(errors="replace") for value in (record.key, *headers) if value]
