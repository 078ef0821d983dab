"""Reads an archive, and hands back only what it has verified.

    archive = Archive(store, keyring)
    for entry in archive.manifests("events"):
        for sealed in archive.records(entry): ...
    archive.report.verdict

Whatever fails is left out and goes into `report`, so a caller must look there.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from sealtrail.archive import ColdError, History, Manifests, Store
from sealtrail.archive.manifests import partitions_in
from sealtrail.base.partition import Partition
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import Content, Manifest, SignedManifest
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.schema import Schema, known_schemas
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader.acts import ControlReading, SealedActs, gap_in
from sealtrail.reader.checks import about
from sealtrail.reader.content import FetchedContent, check_has_no_content, fetch_content, with_content
from sealtrail.reader.content_terms import ContentOptions, ContentSource, ContentTerms
from sealtrail.reader.excisions import ExcisionJudge
from sealtrail.reader.findings import Finding, Report
from sealtrail.reader.objects import Fetched, SegmentListing, fetch_schema, fetch_segment
from sealtrail.reader.records import SealedRecord as SealedRecord
from sealtrail.reader.records import records_in as records_in
from sealtrail.reader.retention import Retention
from sealtrail.reader.walk import walk


@dataclass(frozen=True)
class ChainEntry:
    """A manifest on the chain. Its segment, if it has one, is not read yet."""

    signed: SignedManifest
    segment_history: History | None
    sound: bool = True  # False if it contradicts itself or the manifest before
    written_at: datetime | None = None  # None in a folder

    @property
    def manifest(self) -> Manifest:
        return self.signed.manifest


@dataclass(frozen=True)
class Opened:
    """A segment and its content, both checked."""

    manifest: Manifest
    segment: Fetched
    content: FetchedContent | None = None  # None if it has none, or if the segment failed

    @property
    def data(self) -> bytes | None:
        return self.segment.data

    @property
    def findings(self) -> list[Finding]:
        return self.segment.findings + (self.content.findings if self.content else [])

    def records(self) -> Iterator[SealedRecord]:
        records = records_in(self.manifest, self.data)
        return with_content(records, self.manifest, self.content) if self.content else records


class Archive:
    def __init__(
        self,
        store: Store,
        keyring: Keyring,
        *,
        retain_days: int | None = None,
        accepted_ids: Collection[str] = (),
        now: datetime | None = None,
        content: ContentOptions | None = None,
    ) -> None:
        self.store = store
        self.keyring = keyring
        self.retention = Retention(now or datetime.now(UTC), retain_days, store.has_locks)
        self.report = Report(accepted_ids)
        self.acts = SealedActs(self._read_control)
        self.excisions = ExcisionJudge(store, self.retention.now, accepted_ids, self.acts)
        self.content = ContentSource(store, self.retention, content or ContentOptions())
        self._schemas: dict[str, Schema | None] = {}

    def with_new_report(self) -> "Archive":
        """For a second pass. It ends at the same manifests, and leaves this one's report alone."""
        again = Archive(
            self.store,
            self.keyring,
            retain_days=self.retention.days,
            accepted_ids=self.report.accepted_ids,
            now=self.retention.now,
        )
        again.heads, again._schemas = self.heads, self._schemas
        again.acts, again.excisions, again.content = self.acts, self.excisions, self.content
        return again

    def chain(self, partition: Partition) -> Manifests:
        return Manifests(self.store, partition, self.keyring)

    @cached_property
    def heads(self) -> dict[Partition, SignedManifest | None]:
        """Each partition's last manifest, found once: what sealers add later is not read."""
        return {partition: self.chain(partition).head() for partition in partitions_in(self.store)}

    @property
    def last_manifests(self) -> dict[Partition, Manifest]:
        """`heads` without the partitions that have no valid manifest."""
        return {partition: head.manifest for partition, head in self.heads.items() if head}

    def sealed_until(self, content: Content | None = None) -> datetime | None:
        """Every partition of this content that has a manifest is sealed up to this time."""
        heads = self.last_manifests.values()
        return min((head.covered_until for head in heads if content in (None, head.content)), default=None)

    def partitions(self, content: Content | None = None) -> list[Partition]:
        """A partition with no valid manifest could hold any content, so it is always included."""
        return [p for p, head in self.heads.items() if not head or content in (None, head.manifest.content)]

    def manifests(self, content: Content | None = None, span: Span = ALL_TIME) -> Iterator[ChainEntry]:
        for partition in self.partitions(content):
            yield from self.manifests_of(partition, span)

    def manifests_of(
        self, partition: Partition, span: Span = ALL_TIME, pinned: Collection[int] = ()
    ) -> Iterator[ChainEntry]:
        """Yields the manifests whose periods overlap the span.

        After the span it follows the chain on to the next `pinned` sequence number, without yielding. A pin
        protects earlier manifests only if the chain between them is unbroken.
        """
        head, chain, since = self.heads[partition], self.chain(partition), span.since
        if since and span.until and since >= span.until:
            return
        newest = head.manifest.sequence if head else -1
        try:
            start = chain.first_where(lambda m: m.period.end > since, newest)[0] if since else 0
        except ColdError:  # any of the cold manifests may be in the span, and the walk names them
            start = 0
        listing, last, follow_to = None, None, None
        for step in walk(chain, start, newest, self.retention):
            manifest = step.signed.manifest if step.signed else None
            if follow_to is None and not _within(manifest, last, span.until):
                if last is None or span.until is None or last.covered_until < span.until:
                    self.report.add(step.findings)
                follow_to = min((n for n in pinned if last and n >= last.sequence), default=-1)
            if follow_to is not None:
                if last is None or last.sequence >= follow_to:
                    break
                self.report.add(
                    finding
                    for finding in step.findings
                    if finding.level == "tampered" or finding.kind == "cold"
                )
            elif step.signed and manifest:
                self.report.add(step.findings)
                self.report.manifests += 1
                listing = listing or SegmentListing(self.store, partition, manifest if start else None)
                if manifest.segment:
                    self.report.add(listing.orphans(before=manifest.segment.key))
                history = listing.take(manifest.segment.key) if manifest.segment else None
                sound = all(finding.kind != "manifest-wrong" for finding in step.findings)
                yield ChainEntry(step.signed, history, sound, step.written_at)
            last = manifest
        if listing and span.until is None:
            self.report.add(listing.orphans())

    def segment(self, entry: ChainEntry) -> Fetched:
        """Checks a segment, but not its content. `data` is None if there is none, or it failed."""
        fetched = fetch_sealed(self.store, self.retention, entry)
        self.add_to_report(entry.manifest, fetched)
        return fetched

    def add_to_report(self, manifest: Manifest, fetched: Fetched) -> None:
        self.report.add(fetched.findings)
        if fetched.data is not None:
            self.report.segments += 1
            if manifest.content == "events":
                self.report.records += manifest.record_count
            else:
                self.report.other_records += manifest.record_count

    def content_terms(self, manifest: Manifest) -> ContentTerms | None:
        """None if the manifest has no content object."""
        if (reference := manifest.content_object) is None:
            return None
        return self.content.terms(manifest, reference, self.excisions.excusing(manifest, self.report))

    def open(self, entry: ChainEntry) -> Opened:
        """Download and check a segment and its content."""
        terms = self.content_terms(entry.manifest)
        return self.settle(entry, terms, open_sealed(self.store, self.retention, entry, terms))

    def settle(self, entry: ChainEntry, terms: ContentTerms | None, opened: Opened) -> Opened:
        """Reports what `open_sealed` found, here or in a worker.

        An excision is locked before its content goes. So if content is missing because somebody is excising
        it just now, a second look at the excisions explains it.
        """
        while terms and opened.content and opened.content.is_damaged:
            self.excisions.refresh()
            known, terms = terms.excised.runs, self.content_terms(entry.manifest)
            if terms is None or terms.excised.runs == known:
                break
            opened = open_sealed(self.store, self.retention, entry, terms)
        self.add_to_report(entry.manifest, opened.segment)
        if opened.content:
            self.report.add(opened.content.findings)
            self.report.without_content.update({why: some.count for why, some in opened.content.gone.items()})
        return opened

    def records(self, entry: ChainEntry) -> Iterator[SealedRecord]:
        """The segment's records with their content, once all of it has verified; none if it has not."""
        return self.open(entry).records()

    def schemas(self, manifest: Manifest) -> Mapping[bytes, Schema]:
        """The schemas to decode a segment's values with: those stored beside it, and this release's."""
        stored = {}
        for reference in manifest.schemas:
            if reference.key is None:
                continue
            if reference.key not in self._schemas:
                fetched = fetch_schema(self.store, manifest, reference, self.retention)
                self.report.add(fetched.findings)
                self._schemas[reference.key] = _readable(fetched.data)
            if schema := self._schemas[reference.key]:
                if reference.registry_prefix or schema.prefix.hex() == reference.prefix:
                    stored[bytes.fromhex(reference.prefix)] = schema
                else:
                    self.report.add(
                        [about(manifest, "manifest-wrong", "It lists a schema under another's prefix.")]
                    )
        return choose_schemas(stored, for_evidence=False)

    def _read_control(self, span: Span, action: str) -> ControlReading:
        again, acts = self.with_new_report(), []  # damage outside the range is no finding of this run
        for entry in again.manifests("control", span):
            schemas = again.schemas(entry.manifest)
            for record, *_ in records_in(entry.manifest, again.segment(entry).data):
                if record.value and action.encode() in record.value:
                    with suppress(FormatError):
                        event = schema_for(record.value, schemas).read(record.value)
                        acts.append(RecordedAct(event, record.time_ms, entry.manifest.log.topic_id))
        return ControlReading(acts, self.sealed_until("control"), gap_in(again.report))


def choose_schemas(signed: Mapping[bytes, Schema], *, for_evidence: bool) -> dict[bytes, Schema]:
    """Joins the schemas that a manifest signs with this release's, and decides between two of one prefix.

    A prefix is a 64-bit fingerprint and can be forged, so ordinary reading prefers this release's schema.
    Proofs and exports prefer the signed one, because every release must rebuild the same row from them.
    """
    return known_schemas() | dict(signed) if for_evidence else dict(signed) | known_schemas()


def fetch_sealed(store: Store, retention: Retention, entry: ChainEntry) -> Fetched:
    manifest = entry.manifest
    if manifest.segment is None or entry.segment_history is None:
        return Fetched()
    fetched = fetch_segment(store, manifest, manifest.segment, entry.segment_history, retention)
    return fetched if entry.sound else Fetched(findings=fetched.findings)


def open_sealed(store: Store, retention: Retention, entry: ChainEntry, terms: ContentTerms | None) -> Opened:
    manifest, segment = entry.manifest, fetch_sealed(store, retention, entry)
    if segment.data is None or not manifest.erasable:
        return Opened(manifest, segment)
    if terms is None:
        return Opened(manifest, segment, check_has_no_content(manifest, segment.data))
    return Opened(manifest, segment, fetch_content(terms, manifest, segment.data, retention.now))


def _within(manifest: Manifest | None, last: Manifest | None, until: datetime | None) -> bool:
    if manifest is None or until is None:
        return manifest is not None
    if last is None or last.covered_until < until:
        return manifest.period.start < until
    # A record from the span that arrived late was sealed in the next period.
    times = manifest.record_times
    return (
        manifest.sequence == last.sequence + 1
        and times is not None
        and Span(None, until).holds(times.least_ms)
    )


def _readable(source: bytes | None) -> Schema | None:
    try:
        return Schema(source) if source else None
    except FormatError:
        return None
