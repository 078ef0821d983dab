"""Carries out locked excisions: it rewrites each content object, and each orphan with the same records."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from sealtrail.archive import history_of
from sealtrail.archive.rewriting import RewritableStore
from sealtrail.base.partition import Partition
from sealtrail.chain import names
from sealtrail.chain.content import Content, parse_content_object
from sealtrail.chain.excision import Offsets
from sealtrail.chain.manifest import MAX_SEGMENT_BYTES, ContentRef, Manifest, SignedManifest
from sealtrail.errors import FormatError
from sealtrail.excising.held import cases_of
from sealtrail.excising.receipt import MAX_LISTED, Receipt
from sealtrail.excising.rewrite import MAX_UNPACKED_BYTES, Rewrite, Rewritten
from sealtrail.excising.search import Searched
from sealtrail.excising.selectors import Parts
from sealtrail.holds import HoldRegister
from sealtrail.holds.objects import held_range
from sealtrail.reader import Archive
from sealtrail.reader.objects import fetch_segment
from sealtrail.reader.records import records_in

OpenContent = Callable[[ContentRef | None], RewritableStore]  # with None, the bucket in the settings


class Removal:
    """It counts into the receipt. It lists orphans once: each exists before its records' manifest does."""

    def __init__(
        self,
        archive: Archive,
        open_content: OpenContent,
        register: HoldRegister,
        receipt: Receipt,
        now: Callable[[], datetime],
    ) -> None:
        self.archive, self.register, self.receipt = archive, register, receipt
        self.times_ms: list[int] = []  # of the records in the objects that it touched
        self._open_content, self._now = open_content, now
        self._keys: dict[tuple[str, Partition], list[tuple[str, names.ContentName]]] = {}

    def remove(self, partition: Partition, sequence: int, offsets: Offsets) -> bool:
        """Returns whether no version of any object holds these records' content any more."""
        signed = self._winner(partition, sequence)
        if signed is None or (reference := signed.manifest.content_object) is None:
            # The oldest manifests expire, and their content expires no later.
            if signed or self.archive.chain(partition).first(0, sequence):
                self._fault(names.manifest_key(partition, sequence), "it is missing, or names no content")
                return False
            return True
        manifest, store = signed.manifest, self._open_content(reference)
        if times := manifest.record_times:
            self.times_ms += [times.least_ms, times.greatest_ms]
        limits = _Limits(self, manifest)
        done = self._rewrite(store, reference.key, offsets, limits)
        left = self.receipt.remaining
        for offset in sorted(done.held):
            left.held.add(f"{partition} offset {offset}")
        left.cases = sorted({*left.cases, *limits.cases})[:MAX_LISTED]
        is_gone = not (done.held or done.fault)
        # A sealer that lost a race at an earlier sequence may have read on into these records.
        for key in self._orphans(store, partition, range(sequence + 1), offsets):
            orphan = self._rewrite(store, key, offsets, None)
            is_gone &= not orphan.fault
        return is_gone

    def sweep(self, partition: Partition, searched: Searched, goes: Callable[[Content], bool]) -> None:
        """Removes what `goes` from the orphans of a range. They may hold records that Kafka then lost."""
        store = self._open_content(searched.reference)
        for key in self._orphans(store, partition, searched.sequences, None):
            if offsets := Offsets.of(_offsets_in(store, key, goes)):
                self._rewrite(store, key, offsets, None)

    def _orphans(
        self, store: RewritableStore, partition: Partition, sequences: range, offsets: Offsets | None
    ) -> Iterator[str]:
        """Offsets start again in a topic that is created anew, so only a manifest can tell an orphan."""
        if (listing := (store.location, partition)) not in self._keys:
            histories = store.histories(names.content_folder(partition))
            parsed = ((each.key, names.parse_content_key(partition, each.key)) for each in histories)
            self._keys[listing] = [(key, name) for key, name in parsed if name]
        for key, name in self._keys[listing]:
            if name.sequence in sequences and (offsets is None or offsets.overlaps(name.offsets)):
                winner = self._winner(partition, name.sequence)
                if winner is None:
                    self._fault(key, "its manifest is missing, so it is not known whether it is an orphan")
                elif not ((named := winner.manifest.content_object) and named.key == key):
                    yield key

    def _rewrite(
        self, store: RewritableStore, key: str, offsets: Offsets, limits: "_Limits | None"
    ) -> Rewritten:
        done = Rewrite(store, key, offsets, limits, self._now).run()
        self.receipt.removed.objects += bool(done.written)
        self.receipt.removed.versions += done.deleted
        if done.fault:
            self._fault(key, done.fault)
        return done

    def _fault(self, key: str, cause: str) -> None:
        faults = self.receipt.remaining.faults
        if (fault := f"{key}, as {cause}") not in faults and len(faults) < MAX_LISTED:
            faults.append(fault)

    def _winner(self, partition: Partition, sequence: int) -> SignedManifest | None:
        return self.archive.chain(partition).before(sequence + 1)


def _offsets_in(store: RewritableStore, key: str, goes: Callable[[Content], bool]) -> Iterator[int]:
    for version in history_of(store, key).versions:
        stored = store.get(key, version) if 0 < version.size <= MAX_SEGMENT_BYTES else None
        with suppress(FormatError):
            contents = parse_content_object(stored.data, MAX_UNPACKED_BYTES) if stored else ()
            yield from (content.offset for content in contents if goes(content))


class _Limits:
    """The holds and excisions that bear on one manifest's content, read afresh for each answer."""

    def __init__(self, removal: Removal, manifest: Manifest) -> None:
        self._removal, self._archive, self._manifest = removal, removal.archive, manifest
        self._covers: dict[str, bool] = {}  # by the hold's id
        self.cases: set[str] = set()

    def held(self, contents: Collection[Content]) -> set[int]:
        if not (holds := self._removal.register.active()):
            return set()
        by_offset, held = dict(contents), set()
        schemas = self._archive.schemas(self._manifest)
        for record, *_ in records_in(self._manifest, self._segment):
            content = by_offset.get(record.offset)
            if content and (cases := cases_of(Parts(record, content, schemas), holds)):
                held.add(record.offset)
                self.cases |= cases
        return held

    def are_excised(self, contents: Collection[Content]) -> bool:
        def named() -> bool:
            offsets = self._archive.excisions.found.offsets(self._manifest.partition, self._manifest.sequence)
            return all(content.offset in offsets for content in contents)

        if not named():
            self._archive.excisions.refresh()
        return named()

    def is_flagged_by_a_hold(self) -> bool:
        holds, sequence = self._removal.register.active(), self._manifest.sequence
        chain = self._archive.chain(self._manifest.partition)
        for hold in holds:
            if hold.id not in self._covers:
                self._covers[hold.id] = sequence in held_range(chain, sequence, hold.span).whole
        return any(self._covers[hold.id] for hold in holds)

    @cached_property
    def _segment(self) -> bytes:
        store, manifest = self._archive.store, self._manifest
        if reference := manifest.segment:
            history = history_of(store, reference.key)
            if data := fetch_segment(store, manifest, reference, history, self._archive.retention).data:
                return data
        raise FormatError("its segment does not verify, so it is not known whether a hold covers it")
