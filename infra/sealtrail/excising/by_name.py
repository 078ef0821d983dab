"""Finds a few events by id or session in a large segment, without parsing the records round them."""

from collections.abc import Collection

from sealtrail.archive import history_of
from sealtrail.base.times import Span
from sealtrail.chain.content import content_headers, contents_at, fits
from sealtrail.chain.excision import Offsets
from sealtrail.chain.links import LINK_BYTES, Record, parse_frame
from sealtrail.chain.manifest import MAX_SEGMENT_BYTES
from sealtrail.chain.segment import parse_blocks
from sealtrail.errors import FormatError
from sealtrail.excising.selectors import Parts
from sealtrail.reader import Archive, ChainEntry
from sealtrail.reader.checks import UNPACK_MARGIN_BYTES
from sealtrail.reader.objects import fetch_signed_bytes


def ids_of_records(archive: Archive, hashes: Collection[str], span: Span) -> dict[str, str]:
    """The event's id for each `record_hash`, which is all that a timeline shows. It reads whole segments."""
    wanted, ids = {bytes.fromhex(each): each for each in hashes}, {}
    for entry in archive.manifests("events", span):
        for sealed in archive.records(entry):
            name = wanted.pop(sealed.link, None)
            if name and (event := Parts(sealed.record, (), archive.schemas(entry.manifest)).envelope):
                ids[name] = str(event["event_id"])
        if not wanted:
            break
    return ids


def records_naming(
    archive: Archive, entry: ChainEntry, names: Collection[bytes]
) -> list[tuple[Record, tuple[bytes, ...]]] | None:
    """The records whose values hold a name, each with its content. None if only a full reading can tell.

    The segment has the hash that its manifest signs, and each content has the hash in its frame.
    """
    manifest, reference = entry.manifest, entry.manifest.segment
    if not (entry.sound and reference and entry.segment_history):
        return None
    fetched = fetch_signed_bytes(archive.store, manifest, reference, entry.segment_history, archive.retention)
    if fetched.data is None or fetched.findings:
        return None
    try:
        records = _scan(fetched.data, reference.unpacked_size + UNPACK_MARGIN_BYTES, names)
        owed = Offsets.of(record.offset for record in records if content_headers(record.headers))
        terms = archive.content_terms(manifest) if owed else None
        if terms is None:
            return [(record, ()) for record in records]
        version = history_of(terms.store, terms.reference.key).current
        stored = (
            version and version.size <= MAX_SEGMENT_BYTES and terms.store.get(terms.reference.key, version)
        )
        budget = terms.reference.unpacked_size + UNPACK_MARGIN_BYTES
        contents = dict(contents_at(stored.data, owed, budget)) if stored else {}
    except FormatError:
        return None
    found = [(record, contents.get(record.offset, ())) for record in records]
    is_plain = all(fits(*pair) and pair[0].offset not in terms.excised for pair in found)
    return found if is_plain else None


def _scan(segment: bytes, budget: int, names: Collection[bytes]) -> list[Record]:
    records = []
    for count, block in parse_blocks(segment, budget):
        position = 0
        for _ in range(count if any(name in block for name in names) else 0):
            record, end = parse_frame(block, position)
            position = end + LINK_BYTES
            if any(name in (record.value or b"") for name in names):
                records.append(record)
    return records
