"""Keeps the Parquet files in step with the archive. They are only ever a copy of what verified."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path

from sealtrail.archive.folder import FolderStore
from sealtrail.base.files import file_lock
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, Span, from_ns, to_ns
from sealtrail.chain.names import manifest_key
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.schema import known_schemas
from sealtrail.query.build import build_parts
from sealtrail.query.columns import all_columns
from sealtrail.query.index import FORMAT, Check, File, Index, Part, Source, status_of
from sealtrail.query.session import Snapshot, write_repeats
from sealtrail.reader.archive import Archive, ChainEntry
from sealtrail.reader.findings import Finding

log = logging.getLogger(__name__)

# Read on each side of a range, for the outcomes and first copies of the events within it.
MARGIN = timedelta(hours=1)
SAVE_SECONDS = 10
MAX_CHECKS = 16
CHECKSUM_THREADS = 4


class Cache:
    def __init__(self, root: Path, archive: Archive, workers: int | None, memory_mb: int) -> None:
        self.folder = root.resolve() / _identity(archive)
        self._archive, self._workers, self._memory_mb = archive, workers, memory_mb

    def refresh(self, span: Span, advance: Callable[[int], None], *, rebuild: bool) -> Snapshot:
        """Check the span's manifests, and verify each segment that is new or has changed."""
        archive, wide = self._archive, _widened(span)
        with self._locked():
            index = Index() if rebuild else Index.load(self.folder)
            with self._checking_files(index, wide) as damaged:
                found = {source.place: (sealed, source) for sealed, source in self._segments(wide)}
            sources = {place: source for place, (_, source) in found.items()}
            self._note_vanished(index, sources, wide)
            kept = [
                part for part in index.parts if part.file not in damaged and _still_holds(part, sources, wide)
            ]
            if len(kept) < len(index.parts):
                index.parts, index.checks = kept, []
            held = {source.place for part in kept for source in part.sources}
            missing = (pair for place, pair in found.items() if place not in held)
            self._build(index, missing, advance)
            checked = [part for part in index.parts if any(source.place in found for source in part.sources)]
            parts = [part for part in checked if _is_needed(part, wide)]
            used = [source for part in checked for source in part.sources if source.place in found]
            archive.report.add(finding for source in used for finding in source.findings)
            problems = tuple(archive.report.problems + archive.report.accepted)
            # An older check may be believed again only if it knew of these problems.
            older = [
                c for c in index.checks if not _covers(span, c.span) and set(problems) <= set(c.problems)
            ]
            index.checks = [Check(span, archive.retention.now, problems), *older][:MAX_CHECKS]
            return self._snapshot(index, parts, used, span, archive.retention.now, read=True)

    def as_it_is(self, span: Span) -> Snapshot:
        """Answer as the last refresh of this span would have, without reading the archive."""
        wide = _widened(span)
        with self._locked():
            index = Index.load(self.folder)
            check = next((check for check in index.checks if _covers(check.span, span)), None)
            parts = [part for part in index.parts if _is_needed(part, wide)]
            if check is None or not all(part.file.is_untouched(self.folder, read=False) for part in parts):
                raise ConfigError(
                    "The cache holds no sound copy of that range of this archive under these keys.",
                    fix="Run the command once without --cached.",
                )
            used = [source for part in parts for source in part.sources if _has_records_in(source, wide)]
            self._archive.report.add([*check.problems, *(f for source in used for f in source.findings)])
            return self._snapshot(index, parts, used, span, check.time, read=False)

    def _segments(self, span: Span) -> Iterator[tuple[ChainEntry, Source]]:
        store = self._archive.store
        for sealed in self._archive.manifests("events", span):
            m = sealed.manifest
            if m.segment and m.record_times:
                # A bucket's versions never change, but a folder's listing shows only sizes.
                status = status_of(store.root / m.segment.key) if isinstance(store, FolderStore) else ()
                state = ascii([sealed.segment_history, status, sorted(self._archive.schemas(m))])
                yield (
                    sealed,
                    Source(
                        m.partition,
                        m.sequence,
                        sealed.signed.sha256,
                        (m.period.start, m.period.end),
                        m.retain_until,
                        (m.record_times.least_ms, m.record_times.greatest_ms),
                        sha256(state.encode()).hexdigest()[:32],
                    ),
                )

    def _note_vanished(self, index: Index, found: dict[tuple[Partition, int], Source], span: Span) -> None:
        """The cache is a witness: a tail that was cut must not just give a shorter answer."""
        known = [*index.vanished, *(source for part in index.parts for source in part.sources)]
        report, vanished = self._archive.report, {}
        named = {
            finding.object
            for finding in report.problems + report.accepted
            if finding.kind == "object-missing"
        }
        for source in known:
            current = found.get(source.place)
            same = current is not None and current.manifest_sha256 == source.manifest_sha256
            if same or source.retain_until <= self._archive.retention.now:
                continue
            if current or _is_walked(source, span):
                finding = _vanished(source, replaced=current is not None)
                report.add([] if finding.object in named else [finding])
            elif source not in index.vanished:
                continue
            vanished[source.manifest_sha256] = source
        index.vanished = list(vanished.values())

    @contextmanager
    def _checking_files(self, index: Index, span: Span) -> Iterator[set[File]]:
        """Read the span's files in the background. On leaving, the set holds those that are damaged."""
        files, damaged = [part.file for part in index.parts if _is_needed(part, span)], set[File]()
        pool = ThreadPoolExecutor(CHECKSUM_THREADS)
        try:
            sound = pool.map(lambda file: file.is_untouched(self.folder, read=True), files)
            yield damaged
            damaged.update(file for file, is_sound in zip(files, sound, strict=True) if not is_sound)
        finally:
            pool.shutdown(cancel_futures=True)
        for file in damaged:
            log.warning("The cache's %s was changed or damaged, and is made again.", file.name)

    def _build(
        self, index: Index, missing: Iterator[tuple[ChainEntry, Source]], advance: Callable[[int], None]
    ) -> None:
        saved = time.monotonic()
        for part in build_parts(self._archive, self.folder, missing, self._workers):
            index.parts.append(part)
            advance(len(part.sources))
            if time.monotonic() - saved > SAVE_SECONDS:  # a build that is stopped goes on from here
                index.save(self.folder)
                saved = time.monotonic()

    def _snapshot(
        self, index: Index, parts: list[Part], used: list[Source], span: Span, at: datetime, *, read: bool
    ) -> Snapshot:
        names = sorted(part.file.name for part in parts)
        files, wide = [self.folder / name for name in names], _widened(span)
        repeats = f"repeats-{sha256(ascii([names, wide]).encode()).hexdigest()[:32]}.parquet"
        known = index.repeats
        stale = not (known and known.name == repeats and known.is_untouched(self.folder, read=True))
        if stale:
            write_repeats(files, wide, self.folder / repeats, self._memory_mb)
            index.repeats = File.of(self.folder, repeats)
        if stale or read:
            index.save(self.folder)
            wanted = {self.folder / file.name for file in index.files()}
            for path in set(self.folder.rglob("*.parquet")) - wanted:
                path.unlink()
        return Snapshot(
            files,
            (self.folder / repeats).read_bytes(),  # another range may replace the file
            span,
            wide,
            at,
            sum(source.undecodable for source in used),
            [named for source in used for named in source.undecodable_named],
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file_lock(self.folder / "lock", "another command that is filling the cache"):
                yield
        except OSError as error:
            raise UnavailableError(
                f"Cannot use the cache in {self.folder}: {error.strerror}.",
                fix="Name another folder with --cache.",
            ) from None


def _identity(archive: Archive) -> str:
    """Each archive, under each set of keys, retention and columns, has a folder of its own."""
    store = archive.store
    endpoint = getattr(getattr(store, "settings", None), "endpoint_url", None)
    place = str(store.root.resolve()) if isinstance(store, FolderStore) else store.location
    keys = sorted(map(repr, archive.keyring))
    basis = [FORMAT, endpoint, place, keys, archive.retention.days, all_columns(), sorted(known_schemas())]
    return sha256(ascii(basis).encode()).hexdigest()[:32]


def _widened(span: Span) -> Span:
    margin_ns = int(MARGIN.total_seconds()) * 1000 * NS_PER_MS
    since, until = span.since, span.until
    return Span(since and from_ns(to_ns(since) - margin_ns), until and from_ns(to_ns(until) + margin_ns))


def _covers(outer: Span, inner: Span) -> bool:
    starts = outer.since is None or (inner.since is not None and outer.since <= inner.since)
    return starts and (outer.until is None or (inner.until is not None and inner.until <= outer.until))


def _still_holds(part: Part, found: dict[tuple[Partition, int], Source], span: Span) -> bool:
    for was in part.sources:
        if now := found.get(was.place):
            if (now.manifest_sha256, now.stored_as) != (was.manifest_sha256, was.stored_as):
                return False
        elif _is_walked(was, span):
            return False
    return True


def _is_needed(part: Part, span: Span) -> bool:
    return any(_has_records_in(source, span) for source in part.sources)


def _is_walked(source: Source, span: Span) -> bool:
    start, end = source.period
    return (span.since is None or span.since < end) and (span.until is None or start < span.until)


def _has_records_in(source: Source, span: Span) -> bool:
    least, greatest = source.times_ms
    return Span(span.since, None).holds(greatest) and Span(None, span.until).holds(least)


def _vanished(source: Source, *, replaced: bool) -> Finding:
    kind, what = ("pin-conflict", "another is in its place") if replaced else ("object-missing", "it is gone")
    message = f"An earlier query verified this manifest, and now {what}. --rebuild forgets earlier queries."
    return Finding(kind, message, manifest_key(*source.place), source.partition, None, source.manifest_sha256)
