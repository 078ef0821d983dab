"""Decodes verified records, one at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.manifest import Content, Manifest
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.schema import Event, Schema
from sealtrail.reader.archive import Archive, SealedRecord
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.rows import event_row, place_row


@dataclass(slots=True)
class SealedEvent:
    event: Event
    schema: Schema
    manifest: Manifest
    sealed: SealedRecord
    resent: bool = False  # an event read before has this id and this content
    id_conflict: bool = False  # an event read before has this id and another content

    def mark(self, duplicates: Deduplicator) -> None:
        """Sets `resent` and `id_conflict` by the events that `duplicates` has seen, and adds this one."""
        status = duplicates.see(self.event)
        self.resent, self.id_conflict = status == "resent", status == "conflict"

    def row(self) -> dict[str, Any]:
        place = place_row(self.manifest, self.sealed)
        return {**event_row(self.event, self.schema), **place, "id_conflict": self.id_conflict}


class Undecodable(NamedTuple):
    manifest: Manifest
    sealed: SealedRecord
    cause: str

    def __str__(self) -> str:
        return f"undecodable: {self.manifest.partition} offset {self.sealed.record.offset}: {self.cause}"


def decode_records(
    manifest: Manifest,
    records: Iterable[SealedRecord],
    schemas: Mapping[bytes, Schema],
    on_undecodable: Callable[[Undecodable], None],
) -> Iterator[SealedEvent]:
    """Decodes one segment's records. Re-sent copies are neither marked nor left out."""
    for sealed in records:
        value = sealed.record.value
        try:
            schema = schema_for(value, schemas)
            event = schema.read(value or b"")
        except FormatError as error:
            on_undecodable(Undecodable(manifest, sealed, str(error)))
        else:
            yield SealedEvent(event, schema, manifest, sealed)


def select_records(
    records: Iterable[SealedRecord], span: Span, containing: Collection[bytes] = ()
) -> Iterator[SealedRecord]:
    """The records in the span. With `containing`, only those whose value holds one of these byte strings."""
    for sealed in records:
        value = sealed.record.value or b""
        if span.holds(sealed.record.time_ms) and (
            not containing or any(part in value for part in containing)
        ):
            yield sealed


def read_events(
    archive: Archive,
    content: Content = "events",
    span: Span = ALL_TIME,
    *,
    on_undecodable: Callable[[Undecodable], None],
    containing: Collection[bytes] = (),
    keep_resent: bool = False,
) -> Iterator[SealedEvent]:
    """Yields the span's events, in offset order within each partition, and a re-sent event only once.

    Avro stores text as plain UTF-8, so `containing` can skip records without decoding them. The caller still
    has to check which field matched. Skipped records play no part in finding re-sent copies or id conflicts.
    """
    with closing(Deduplicator()) as duplicates:
        for entry in archive.manifests(content, span):
            manifest, schemas = entry.manifest, archive.schemas(entry.manifest)
            records = select_records(archive.records(entry), span, containing)
            for found in decode_records(manifest, records, schemas, on_undecodable):
                found.mark(duplicates)
                if keep_resent or not found.resent:
                    yield found
