"""The steps from the sealer's signature to a printed event, which proofs and exports share.

signature -> manifest -> tree -> link -> record, and manifest -> schema; record + schema -> row
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from sealtrail.archive import Version
from sealtrail.chain.keys import Keyring
from sealtrail.chain.links import next_link, parse_frame
from sealtrail.chain.manifest import Manifest, NewerFormatError, UntrustedKeyError, check_manifest_trust
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.schema import Schema
from sealtrail.reader import Archive, SealedEvent
from sealtrail.reader.archive import SealedRecord, choose_schemas
from sealtrail.reader.objects import fetch_schema

# Fixed for format 1 of proofs and exports. A field that `cat` gains is not in them, and is not looked for.
PLACE_FIELDS = ("topic", "partition", "generation", "offset", "broker_time", "record_hash", "previous_hash")


def evidence_row(found: SealedEvent) -> dict[str, Any]:
    """Leaves out fields that the event's own schema lacks, so that every release gives the same row."""
    row, written = found.row(), (field["name"] for field in found.schema.fields)
    return {name: row[name] for name in ("kind", *written, *PLACE_FIELDS)}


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
    manifest: Manifest, index: int, previous_link: bytes, frame: bytes, schemas: Mapping[bytes, Schema]
) -> SealedEvent:
    """Decodes a record. The caller must still prove that its link is in the manifest's tree."""
    if not manifest.start.tree_size <= index < manifest.end.tree_size:
        raise FormatError("the record lies outside the manifest")
    try:
        record, end = parse_frame(frame)
        if end != len(frame):
            raise FormatError("bytes follow its end")
        schema = schema_for(record.value, schemas)
        event = schema.read(record.value or b"")
    except FormatError as error:
        raise FormatError(f"the record is no event: {error}") from None
    sealed = SealedRecord(record, index, previous_link, next_link(previous_link, frame))
    return SealedEvent(event, schema, manifest, sealed)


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
