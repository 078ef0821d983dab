"""Makes and checks the proof of one event. docs/evidence.md describes the file."""

import base64
import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.checkpoint import Count
from sealtrail.chain.keys import Keyring
from sealtrail.chain.links import format_frame
from sealtrail.chain.manifest import Content, Hash, Manifest
from sealtrail.chain.note import parse_base64
from sealtrail.chain.tree import Prover, check_inclusion
from sealtrail.errors import ConfigError, FormatError, InvalidInputError
from sealtrail.evidence.steps import (
    StoredSchemas,
    claimed_event,
    evidence_row,
    schemas_for,
    signed_schema,
    signed_source,
    trusted_manifest,
)
from sealtrail.reader import Archive, ChainEntry, Finding, Report, SealedEvent
from sealtrail.reader.archive import records_in
from sealtrail.reader.duplicates import content_hash
from sealtrail.reader.events import decode_records

KIND = "sealtrail-proof"
FORMAT = 1


class Proof(Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    format: int
    event: dict[str, Any]
    frame: str  # in base64
    previous_link: Hash
    index: Count
    path: tuple[Hash, ...]
    schema: str | None
    manifest: str


def prove(
    archive: Archive,
    name: str,
    content: Content = "events",
    span: Span = ALL_TIME,
    advance: Callable[[int], None] = lambda _: None,
) -> str | None:
    """The proof of the event with this `event_id` or `record_hash`. None if there is no such event."""
    schemas, first, text = StoredSchemas(archive), None, None
    as_hash, as_id = name.lower(), name.encode(errors="replace")
    for entry in archive.manifests(content, span):
        manifest, data = entry.manifest, archive.segment(entry).data
        candidates = (
            sealed
            for sealed in records_in(manifest, data)
            if span.holds(sealed.record.time_ms)
            and (sealed.link.hex() == as_hash or as_id in (sealed.record.value or b""))
        )
        for found in decode_records(manifest, candidates, schemas.of(manifest), lambda _: None):
            if found.sealed.link.hex() == as_hash:
                return _format(found, entry, data)
            if found.event.get("event_id") != name:
                continue
            if first is None:
                first, text = found, _format(found, entry, data)
            elif content_hash(found.event) != content_hash(first.event):
                raise InvalidInputError(
                    "Different events have this id.",
                    fix=f"Name one by its record_hash, such as {first.sealed.link.hex()} or "
                    f"{found.sealed.link.hex()}.",
                )
        advance(manifest.record_count)
    return text


def _format(found: SealedEvent, entry: ChainEntry, data: bytes | None) -> str:
    manifest, sealed = entry.manifest, found.sealed
    prover = Prover(manifest.start.tree, [other.link for other in records_in(manifest, data)])
    proof = Proof(
        kind=KIND,
        format=FORMAT,
        event=evidence_row(found),
        frame=base64.b64encode(format_frame(sealed.record)).decode(),
        previous_link=sealed.previous_link.hex(),
        index=sealed.index,
        path=tuple(node.hex() for node in prover.prove_inclusion(sealed.index)),
        schema=signed_source(found),
        manifest=entry.signed.data.decode(),
    )
    return json.dumps(msgspec.structs.asdict(proof), indent=2) + "\n"


def check_proof(text: str, keyring: Keyring) -> tuple[Report, dict[str, Any] | None]:
    """Also returns the event, if it is proven. Raises FormatError for text that is no proof at all."""
    if KIND not in text:
        raise FormatError("`sealtrail prove` did not write it")
    report = Report()
    try:
        manifest, row = _proven(_parse(text), keyring)
    except FormatError as error:
        report.add([Finding("proof-invalid", f"The proof fails: {error}.")])
        return report, None
    report.manifests = 1
    report.records, report.other_records = (1, 0) if manifest.content == "events" else (0, 1)
    report.unchecked.append("It rests on the sealer's key alone, and says nothing about any other event.")
    return report, row


def _proven(proof: Proof, keyring: Keyring) -> tuple[Manifest, dict[str, Any]]:
    # 1. The tree and the schema are the ones that a trusted key signed. The proof has no root of its own.
    manifest = trusted_manifest(proof.manifest, keyring)
    given = [] if proof.schema is None else [signed_schema(manifest, proof.schema)]
    schemas = schemas_for(manifest, {schema.sha256: schema for schema in given})
    # 2. The record is in that tree.
    previous_link, tree = bytes.fromhex(proof.previous_link), manifest.end.tree
    found = claimed_event(manifest, proof.index, previous_link, parse_base64(proof.frame), schemas)
    path = list(map(bytes.fromhex, proof.path))
    check_inclusion(found.sealed.link, proof.index, tree.size, tree.root, path)
    # 3. The event shown is what the record says. They are compared as text, since True == 1 in Python.
    row = evidence_row(found)
    if json.dumps(row, sort_keys=True) != json.dumps(proof.event, sort_keys=True):
        raise FormatError("the event shown is not the one that was sealed")
    return manifest, row


def _parse(text: str) -> Proof:
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(fields, dict) and type(fields.get("format")) is int and fields["format"] > FORMAT:
            raise ConfigError("This proof says that a newer sealtrail wrote it.", fix="Upgrade this one.")
        proof = msgspec.convert(fields, Proof)
    except (ValueError, msgspec.ValidationError, RecursionError):
        raise FormatError("it is cut short, or a part is missing, added or malformed") from None
    if (proof.kind, proof.format) != (KIND, FORMAT):
        raise FormatError("its kind or format was changed")
    return proof


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A person would read the first of two equal names, and the checker the last."""
    if len(fields := dict(pairs)) != len(pairs):
        raise FormatError("it names a field twice")
    return fields
