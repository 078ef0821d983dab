"""Decodes verified records, one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
    """One segment's events, not merged."""
    for sealed in records:
        value = sealed.record.value
        try:
            schema = schema_for(value, schemas)
            event = schema.read(value or b"")
        except FormatError as error:
            on_undecodable(Undecodable(manifest, sealed, str(error)))
        else:
            yield SealedEvent(event, schema, manifest, sealed)


def read_events(
    archive: Archive,
    content: Content = "events",
    span: Span = ALL_TIME,
    *,
    on_undecodable: Callable[[Undecodable], None],
    keep_resent: bool = False,
) -> Iterator[SealedEvent]:
    """In offset order within each partition. Of a re-sent event, the first copy in the span is given."""
    with closing(Deduplicator()) as merger:
        for sealed in archive.manifests(content, span):
            manifest, schemas = sealed.manifest, archive.schemas(sealed.manifest)
            records = (entry for entry in archive.records(sealed) if span.holds(entry.record.time_ms))
            for found in decode_records(manifest, records, schemas, on_undecodable):
                sighting = merger.see(found.event)
                found.resent, found.id_conflict = sighting == "resent", sighting == "conflict"
                if keep_resent or not found.resent:
                    yield found
