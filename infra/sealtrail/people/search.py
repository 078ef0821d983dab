"""Searches events, operators' actions and alerts for a person or a secret.

`read_events` would not do: a person can also be in an alert, a record's key or headers, or a record that
does not decode.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sealtrail.base.partition import Partition
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.content import content_headers
from sealtrail.chain.links import Record
from sealtrail.chain.manifest import Content
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.content import join
from sealtrail.events.schema import Event, Schema, known_schemas
from sealtrail.people.person import Form, Target
from sealtrail.people.unsealed import unsealed_records
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader import Archive, SealedEvent
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import SealedAlert, select_records
from sealtrail.sealer.kafka import sealed_topics
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics


@dataclass
class Match:
    content: Content
    partition: Partition
    record: Record
    text: str  # all of the record's value and content
    forms: set[Form]
    event: Event | None  # None for an alert, or a record that does not decode
    is_erasable: bool  # it has content that can be excised
    locked_forms: set[Form]  # those that stay if it is
    resent: bool = False
    row: dict[str, Any] | None = None  # as `cat` prints it, if it is sealed and decodes

    @property
    def place(self) -> str:
        return f"{self.partition} offset {self.record.offset}"


class Search:
    """It recognises a re-sent event even if one copy is sealed and the other is not. Close it afterwards."""

    def __init__(self, target: Target) -> None:
        self.saw_a_pseudonym = False  # anybody's
        self._target = target
        self._duplicates = Deduplicator()
        self._undecodable = 0

    def sealed(
        self, archive: Archive, span: Span = ALL_TIME, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[Match]:
        """What does not verify is left out, and goes into `archive.report`."""
        for entry in archive.manifests(None, span):
            manifest, schemas = entry.manifest, archive.schemas(entry.manifest)
            for sealed in select_records(archive.records(entry), span):
                record, partition = sealed.record, manifest.partition
                if match := self._match(manifest.content, partition, record, schemas, sealed.content):
                    if match.event:
                        found = SealedEvent.decode(manifest, sealed, schemas)
                        found.mark(self._duplicates)
                        match.resent, match.row = found.resent, found.row()
                    elif match.content == "alerts":
                        match.row = SealedAlert(sealed.record.value or b"", manifest, sealed).row()
                    yield match
            advance(1)

    def unsealed(self, archive: Archive, kafka: KafkaSettings) -> Iterator[Match]:
        """Searches what Kafka holds beyond the archive. Raises UnavailableError unless it read all."""
        topics, erasable = sealed_topics(kafka), Topics(kafka.topic_prefix).erasable_events
        for partition, record in unsealed_records(archive, kafka, topics):
            content = content_headers(record.headers) if partition.topic == erasable else ()
            if match := self._match(topics[partition.topic], partition, record, known_schemas(), content):
                match.resent = match.event is not None and self._duplicates.see(match.event) == "resent"
                yield match

    @property
    def not_searched(self) -> list[str]:
        return (
            [f"the clear text of records that do not decode ({self._undecodable:,})"]
            if self._undecodable
            else []
        )

    def close(self) -> None:
        self._duplicates.close()

    def _match(
        self,
        content: Content,
        partition: Partition,
        record: Record,
        schemas: Mapping[bytes, Schema],
        erasable: tuple[bytes, ...],
    ) -> Match | None:
        """`erasable` are the record's content headers, if it is of the erasable topic and still has them."""
        value, beside = (record.value or b"").decode(errors="replace"), _beside_the_value(record)
        text = " ".join([value, *(header.decode(errors="replace") for header in erasable)])
        if not self.saw_a_pseudonym:
            self.saw_a_pseudonym = any(kind != "secret" for kind, _ in ANY_MARK.findall(text))
        if not self._target.may_be_in(" ".join([text, *beside])):
            return None
        event = envelope = None if content == "alerts" else _decoded(record, schemas)
        locked = forms = self._target.forms_in({**(envelope or {"value": value}), "beside": beside})
        if erasable:
            try:
                event = envelope and join(envelope, erasable)
                forms = self._target.forms_in({**(event or {"value": text}), "beside": beside})
            except FormatError:
                forms = self._target.forms_in({**(envelope or {}), "beside": [text, *beside]})
        if not forms:
            # In undecoded Avro, a length byte can look like a letter, and hide the start of a word.
            self._undecodable += event is None and content != "alerts"
            return None
        can_go = bool(
            erasable and event and event.get("event_id")
        )  # an excision finds a person's events by their ids
        return Match(content, partition, record, text, forms, event, can_go, locked if can_go else forms)


def _decoded(record: Record, schemas: Mapping[bytes, Schema]) -> Event | None:
    try:
        return schema_for(record.value, schemas).read(record.value or b"")
    except FormatError:
        return None


def _beside_the_value(record: Record) -> list[str]:
    """The key and other producers' headers are sealed too."""
    headers = [value for name, value in record.headers if not name.startswith(b"sealtrail")]
    return [value.decode(errors="replace") for value in (record.key, *headers) if value]
