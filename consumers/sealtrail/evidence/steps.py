"""The steps from the sealer's signature to a printed event, which proofs and exports share.

signature -> manifest -> tree -> link -> record, and manifest -> schema; record + schema -> row

Erasable content hangs from the record, whose frame holds its hash.
"""

import base64
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Literal

from sealtrail.archive import Version
from sealtrail.chain.content import content_headers, fits
from sealtrail.chain.keys import Keyring
from sealtrail.chain.links import next_link, parse_frame
from sealtrail.chain.manifest import Manifest, NewerFormatError, UntrustedKeyError, check_manifest_trust
from sealtrail.chain.note import parse_base64
from sealtrail.errors import ConfigError, FormatError, InvalidInputError
from sealtrail.events.content import ENVELOPE_FIELDS
from sealtrail.events.schema import Event, Schema
from sealtrail.reader import Archive, Report, SealedEvent
from sealtrail.reader.archive import SealedRecord, choose_schemas
from sealtrail.reader.objects import fetch_schema

# Fixed for format 1 of proofs and exports. A field that `cat` gains is not in them, and is not looked for.
PLACE_FIELDS = ("topic", "partition", "generation", "offset", "broker_time", "record_hash", "previous_hash")

# A record's content headers in base64, or why they are not there.
Carried = tuple[str, ...] | Literal["excised", "expired", "damaged", "withheld"]


def evidence_row(found: SealedEvent) -> dict[str, Any]:
    """Leaves out fields that the event's own schema lacks, so that every release gives the same row."""
    row, written = found.row(), (field["name"] for field in found.schema.fields)
    absent = ["content"] * (found.content_state != "present")
    return {name: row[name] for name in ("kind", *written, *PLACE_FIELDS, *absent)}


def carried(sealed: SealedRecord) -> Carried:
    if sealed.state != "present":
        return sealed.state
    return tuple(base64.b64encode(header).decode() for header in sealed.content)


def withheld(found: SealedEvent) -> SealedEvent:
    """The event without its erasable content. It refuses one whose text would show all the same."""
    envelope = found.envelope or found.event
    if not found.manifest.erasable and locked_fields(envelope):
        raise InvalidInputError(
            f"The event at {found.manifest.partition} offset {found.sealed.record.offset} was sealed "
            "whole, so its content cannot be left out.",
            fix="Choose events that were sealed with erasable content, or leave out --without-content.",
        )
    if not found.sealed.content:
        return found
    return SealedEvent(
        envelope, found.schema, found.manifest, found.sealed._replace(content=(), state="withheld")
    )


def locked_fields(envelope: Event) -> list[str]:
    """The fields of content that are in the record's value, such as arguments that a policy keeps locked."""
    return [name for name, value in envelope.items() if value and name not in ENVELOPE_FIELDS]


def describe_absences(report: Report) -> None:
    """Adds what evidence cannot show about the content that it lacks."""
    if count := report.without_content.total():
        report.unchecked.append(f"The content of events that come without it: {count:,}.")
    if report.without_content.keys() & {"expired", "damaged"}:
        report.unchecked.append("That content has expired or was damaged is the word of the sender.")
    if any(one.standing != "sealed" for one in report.excisions):
        report.unchecked.append("An excision that comes without its sealed act is the word of the sender.")


def trusted_manifest(text: str, keyring: Keyring) -> Manifest:
    try:
        return check_manifest_trust(text.encode(errors="replace"), keyring).manifest
    except NewerFormatError:
        raise ConfigError("This was sealed by a newer sealtrail.", fix="Upgrade this one.") from None
    except UntrustedKeyError as error:
        raise FormatError(f"the manifest's {error}") from None
    except FormatError as error:
        raise FormatError(f"the sealer's manifest does not hold: {error}") from None


def signed_schema(manifest: Manifest, source: str) -> Schema:
    data = source.encode(errors="replace")
    if sha256(data).hexdigest() not in {reference.sha256 for reference in manifest.schemas}:
        raise FormatError("the schema is not one that the sealer signed")
    return Schema(data)


def schemas_for(manifest: Manifest, by_sha256: Mapping[str, Schema]) -> dict[bytes, Schema]:
    signed = {
        reference.registry_prefix or schema.prefix: schema
        for reference in manifest.schemas
        if (schema := by_sha256.get(reference.sha256 or ""))
    }
    return choose_schemas(signed, for_evidence=True)


def claimed_event(
    manifest: Manifest,
    index: int,
    previous_link: bytes,
    frame: bytes,
    schemas: Mapping[bytes, Schema],
    content: Carried = (),
) -> SealedEvent:
    """Decodes a record and its content. The caller must still prove that its link is in the tree."""
    if not manifest.start.tree_size <= index < manifest.end.tree_size:
        raise FormatError("the record lies outside the manifest")
    try:
        record, end = parse_frame(frame)
        if end != len(frame):
            raise FormatError("bytes follow its end")
        sealed = SealedRecord(record, index, previous_link, next_link(previous_link, frame))
        found = SealedEvent.decode(manifest, sealed, schemas)
    except FormatError as error:
        raise FormatError(f"the record is no event: {error}") from None
    if not (manifest.erasable and content_headers(record.headers)):
        if content:
            raise FormatError("the record has no erasable content")
        return found
    if isinstance(content, str):
        return SealedEvent(found.event, found.schema, manifest, sealed._replace(state=content))
    headers = tuple(map(parse_base64, content))
    if not fits(record, headers):
        raise FormatError("the content does not have the hash that was sealed")
    return SealedEvent.decode(manifest, sealed._replace(content=headers), schemas)


class StoredSchemas:
    """Fetches the schemas that manifests sign, each once."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.by_sha256: dict[str, Schema] = {}
        self.versions: dict[str, Version | None] = {}  # by key

    def of(self, manifest: Manifest) -> dict[bytes, Schema]:
        archive = self._archive
        for reference in manifest.schemas:
            if reference.key and reference.sha256 and reference.key not in self.versions:
                fetched = fetch_schema(archive.store, manifest, reference, archive.retention)
                archive.report.add(fetched.findings)
                self.versions[reference.key] = fetched.version
                if fetched.data and reference.sha256 not in self.by_sha256:
                    self.by_sha256[reference.sha256] = Schema(fetched.data)
        return schemas_for(manifest, self.by_sha256)


def signed_source(found: SealedEvent) -> str | None:
    """The text of the event's schema. None if the sealer did not know it, so did not sign it."""
    signed = any(reference.sha256 == found.schema.sha256 for reference in found.manifest.schemas)
    return found.schema.source.decode() if signed else None
