"""Finds the records whose content is to go, and counts what cannot be removed."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sealtrail.archive.manifests import Slot
from sealtrail.base.partition import Partition
from sealtrail.base.times import Span, format_ms, format_time
from sealtrail.chain.content import content_headers
from sealtrail.chain.excision import Offsets
from sealtrail.chain.links import Record
from sealtrail.chain.manifest import ContentRef, Manifest
from sealtrail.events.schema import known_schemas
from sealtrail.excising.by_name import records_naming
from sealtrail.excising.held import cases_of
from sealtrail.excising.receipt import MAX_LISTED, Receipt
from sealtrail.excising.selectors import Parts, Selector
from sealtrail.holds import Hold
from sealtrail.reader import Archive, ChainEntry
from sealtrail.reader.findings import UNVERIFIED_PART

MAX_LISTED_ID_CHARS = 128

Place = tuple[Partition, int]  # a manifest's partition and sequence


class Searched(NamedTuple):
    """The part of one partition's content that a search went through."""

    reference: ContentRef | None  # of one of its objects
    sequences: range


@dataclass
class Found:
    """A plan. Its memory grows with the runs of offsets, and it holds no content."""

    receipt: Receipt
    records: dict[Place, Offsets] = field(default_factory=dict)
    locked_until: datetime | None = None  # the last of their manifests' locks
    times_ms: tuple[int, ...] = ()  # the least and the greatest of their broker times
    searched: dict[Partition, Searched] = field(default_factory=dict)
    unsealed_to: dict[Partition, int] = field(default_factory=dict)  # the last offset that matched


class Search:
    def __init__(self, selector: Selector, span: Span, holds: Collection[Hold]) -> None:
        self._selector, self._span, self._holds = selector, span, holds
        since, until = (format_time(moment) if moment else None for moment in (span.since, span.until))
        self.found = Found(Receipt(selector.kind, since=since, until=until))
        self._receipt = self.found.receipt

    def sealed(self, archive: Archive, advance: Callable[[int], None] = lambda _: None) -> None:
        """It names no record whose content is damaged, since the excision would then excuse the damage."""
        selector = self._selector
        for entry in archive.manifests(None if selector.searches_other_topics else "events", self._span):
            if self._may_hold_a_match(entry.manifest):
                self._search(archive, entry)
            if entry.manifest.erasable:
                self._note_searched(entry.manifest)
            advance(1)
        if archive.report.verdict != "intact":
            self._receipt.not_searched.append(UNVERIFIED_PART)

    def unsealed(self, records: Iterable[tuple[Partition, Record]], erasable_topic: str) -> None:
        schemas = known_schemas()
        for partition, record in records:
            content = content_headers(record.headers) if partition.topic == erasable_topic else ()
            if self._span.holds(record.time_ms) and self._selector.may_match(record, content):
                parts = Parts(record, content, schemas)
                if self._selector.stays(parts):
                    self._receipt.remaining.locked.add(self._name_of(parts, partition))
                if content and self._selector.takes(parts):
                    self._receipt.remaining.unsealed.add(self._name_of(parts, partition))
                    self.found.unsealed_to[partition] = record.offset

    def _may_hold_a_match(self, manifest: Manifest) -> bool:
        """A busy period has many segments, of which a short span meets only a few."""
        times = manifest.record_times
        is_wanted = manifest.erasable or self._selector.counts_what_stays
        return is_wanted and times is not None and self._span.meets(times.least_ms, times.greatest_ms)

    def _records(
        self, archive: Archive, entry: ChainEntry
    ) -> Iterable[tuple[Record, tuple[bytes, ...], str]]:
        names = self._selector.names
        if names and (few := records_naming(archive, entry, names)) is not None:
            return [(record, content, "present") for record, content in few]
        return ((sealed.record, sealed.content, sealed.state) for sealed in archive.records(entry))

    def _note_searched(self, manifest: Manifest) -> None:
        before = self.found.searched.get(manifest.partition, Searched(None, range(manifest.sequence, 0)))
        sequences = range(before.sequences.start, manifest.sequence + 1)
        self.found.searched[manifest.partition] = Searched(
            manifest.content_object or before.reference, sequences
        )

    def _search(self, archive: Archive, entry: ChainEntry) -> None:
        manifest, selector, found = entry.manifest, self._selector, self.found
        schemas = archive.schemas(manifest)
        taken, stays = list[int](), False
        for record, content, state in self._records(archive, entry):
            if not selector.may_match(record, content):
                continue
            if not (selector.whole_segments or self._span.holds(record.time_ms)):
                continue
            parts = Parts(record, content, schemas)
            if is_locked := selector.stays(parts):
                stays = True
                self._receipt.remaining.locked.add(self._name_of(parts, manifest.partition))
            self._note_other_half(parts)
            if not selector.takes(parts):
                continue
            if content:
                if not self._is_held(parts, manifest.partition):
                    taken.append(record.offset)
                    self._receipt.plan.events.add(self._name_of(parts, manifest.partition))
                    times = (*found.times_ms, record.time_ms)
                    found.times_ms = min(times), max(times)
            elif state in ("excised", "expired"):
                self._receipt.already_gone += 1
            elif state == "present" and not is_locked:
                self._receipt.without_content += 1
        if taken or stays:
            self._note_lock(manifest, archive.chain(manifest.partition).slot(manifest.sequence), taken, stays)

    def _note_lock(self, manifest: Manifest, slot: Slot, taken: list[int], stays: bool) -> None:
        """`hold extend` may have locked a manifest for longer than it says itself."""
        locks = (each.stored.locked_until for each in slot.candidates if each.trusted and each.stored)
        until = max([manifest.retain_until, *filter(None, locks)])
        found, left = self.found, self._receipt.remaining
        if taken:
            found.records[manifest.partition, manifest.sequence] = Offsets.of(taken)
            found.locked_until = max(until, found.locked_until or until)
            self._receipt.removed.records += len(taken)
            self._receipt.plan.objects += 1
            self._receipt.plan.first, self._receipt.plan.last = map(format_ms, found.times_ms)
        if stays:
            left.locked_until = max(format_time(until), left.locked_until or "")

    def _is_held(self, parts: Parts, partition: Partition) -> bool:
        left = self._receipt.remaining
        if cases := cases_of(parts, self._holds):
            left.held.add(self._name_of(parts, partition))
            left.cases = sorted({*left.cases, *cases})[:MAX_LISTED]
        return bool(cases)

    def _note_other_half(self, parts: Parts) -> None:
        name, halves = self._selector.other_half(parts), self._receipt.other_halves
        if name and self._is_plain(name) and name not in halves and len(halves) < MAX_LISTED:
            halves.append(name)

    def _name_of(self, parts: Parts, partition: Partition) -> str:
        name = str(parts.envelope["event_id"]) if parts.envelope else ""
        return name if self._is_plain(name) else f"{partition} offset {parts.record.offset}"

    def _is_plain(self, name: str) -> bool:
        """Agents choose their events' ids, so an id can itself hold what is to be removed."""
        is_short = 0 < len(name) <= MAX_LISTED_ID_CHARS and name.isascii() and name.isprintable()
        return is_short and not self._selector.is_betrayed_by(name)
