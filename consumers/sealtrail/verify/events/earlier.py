"""Reads back from the start of a range, for the intents of calls that began before it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.chain.manifest import Manifest
from sealtrail.reader import Archive, SealedEvent
from sealtrail.reader.events import decode_records

# How long a call is believed to have run, if its intent can no longer be read.
MAX_UNSEEN_CALL = timedelta(days=1)
_STEPS = (timedelta(hours=1), timedelta(days=1), timedelta(days=30), None)


class Earlier:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._first: dict[Partition, Manifest] = {}  # the earliest that was read
        self._unread: list[Manifest] = []  # their segments have expired, or are damaged

    def note(self, manifest: Manifest, verified: bytes | None) -> None:
        """Call for each manifest of events that is read."""
        first = self._first.get(manifest.partition)
        if first is None or manifest.sequence < first.sequence:
            self._first[manifest.partition] = manifest
        if manifest.segment and verified is None:
            self._unread.append(manifest)

    def stretches(self) -> Iterator[Iterator[SealedEvent]]:
        """Yields the events of ever earlier stretches of time. Read each to its end before the next."""
        if not any(manifest.sequence for manifest in self._first.values()):
            return
        archive = self._archive.with_new_report()  # damage outside the range is no finding of this run
        start = min(manifest.period.start for manifest in self._first.values())
        for step in _STEPS:
            yield self._read(archive, Span(start - step if step else None), start)

    def may_hide_intent_of(self, ended: datetime) -> bool:
        """Whether the intent of a call that ended then may lie among records that could not be read."""
        firsts = [manifest for manifest in self._first.values() if manifest.sequence]
        return any(ended < first.period.start + MAX_UNSEEN_CALL for first in firsts) or any(
            one.period.start <= ended < one.period.end + MAX_UNSEEN_CALL for one in self._unread
        )

    def _read(self, archive: Archive, span: Span, start: datetime) -> Iterator[SealedEvent]:
        for partition in archive.partitions("events"):
            first = self._first.get(partition)
            for entry in archive.manifests_of(partition, span):
                manifest = entry.manifest
                if manifest.sequence >= first.sequence if first else manifest.period.start >= start:
                    break
                opened = archive.open(entry)
                self.note(manifest, opened.data)
                records = opened.records()
                yield from decode_records(manifest, records, archive.schemas(manifest), lambda _: None)
