"""Keeps the Parquet files in step with the archive. They hold only events that have verified."""

import logging
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path

from sealtrail.archive.folder import FolderStore
from sealtrail.base.files import file_lock
from sealtrail.base.times import NS_PER_MS, Span, from_ns, to_ns
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.schema import known_schemas
from sealtrail.query.build import build_parts, wanted_of
from sealtrail.query.columns import all_columns
from sealtrail.query.index import (
    FORMAT,
    CachedFile,
    CachedSegment,
    Index,
    Part,
    Place,
    Refresh,
    Wanted,
)
from sealtrail.query.session import Snapshot, write_repeats
from sealtrail.reader import Archive
from sealtrail.reader.copies import LABEL, drop_excised, drop_expired
from sealtrail.reader.workers import Workers

log = logging.getLogger(__name__)

# A query also reads this much before and after its range: a call's outcome, or an event's first copy, may
# lie just outside.
MARGIN = timedelta(hours=1)
SAVE_SECONDS = 10
CHECKSUM_THREADS = 4


class Cache:
    def __init__(self, root: Path, archive: Archive, workers: Workers, memory_mb: int) -> None:
        self.folder = root.resolve() / _identity(archive)
        self._archive, self._workers, self._memory_mb = archive, workers, memory_mb

    def refresh(self, span: Span, advance: Callable[[int], None], *, rebuild: bool) -> Snapshot:
        """Check the span's manifests, and verify each segment that is new or has changed."""
        report, now, wide = self._archive.report, self._archive.retention.now, _widened(span)
        with self._locked():
            index = Index() if rebuild else Index.load(self.folder)
            # 1. Walk the manifests, and meanwhile check the cache's own files.
            with self._checking_files(index, wide) as damaged:
                segments = (wanted_of(self._archive, one) for one in self._archive.manifests("events", wide))
                found = {wanted.source.place: wanted for wanted in segments if wanted}
            sources = {place: wanted.source for place, wanted in found.items()}
            # 2. Report what an earlier query saw and this one does not, unless the walk already has.
            named = {f.object for f in report.problems + report.accepted if f.kind == "object-missing"}
            report.add(f for f in index.note_vanished(sources, wide, now) if f.object not in named)
            # 3. Drop the parts that no longer match the archive, and build the missing ones.
            index.keep(
                [part for part in index.parts if part.file not in damaged and not _was_cold(part, found)]
            )
            self._update(index, found, wide, advance)
            # 4. Report what was wrong with each segment, whichever query verified it.
            checked = [part for part in index.parts if any(source.place in found for source in part.sources)]
            used = [source for part in checked for source in part.sources if source.place in found]
            report.add(finding for source in used for finding in source.findings)
            index.note_refresh(Refresh(span, now, tuple(report.problems + report.accepted)))
            parts = [part for part in checked if part.has_records_in(wide)]
            return self._snapshot(index, parts, used, span, now, refreshed=True)

    def last_refresh(self, span: Span) -> Snapshot:
        """Answer as the last refresh of this span would have, without reading the archive."""
        wide = _widened(span)
        with self._locked():
            drop_expired(self.folder.parent, self._archive.retention.now)
            index = Index.load(self.folder)
            last = next((refresh for refresh in index.checks if refresh.span.covers(span)), None)
            parts = [part for part in index.parts if part.has_records_in(wide)]
            if last is None or not all(part.file.is_untouched(self.folder, read=False) for part in parts):
                raise ConfigError(
                    "The cache holds no sound copy of that range of this archive under these keys, or held "
                    "content that has since been excised or has expired.",
                    fix="Run the command once without --cached.",
                )
            used = [source for part in parts for source in part.sources if source.has_records_in(wide)]
            self._archive.report.add([*last.problems, *(f for source in used for f in source.findings)])
            return self._snapshot(index, parts, used, span, last.time, refreshed=False)

    def _update(
        self, index: Index, found: dict[Place, Wanted], span: Span, advance: Callable[[int], None]
    ) -> None:
        """It goes round again if somebody excises meanwhile, or the build might keep what they removed."""
        archive = self._archive
        while True:
            drop_excised(self.folder.parent, archive)
            drop_expired(self.folder.parent, archive.retention.now, self.folder, found)
            sources = {place: wanted.source for place, wanted in found.items()}
            on_disk = (part for part in index.parts if (self.folder / part.file.name).exists())
            index.keep([part for part in on_disk if part.matches(sources, span)])
            held = {source.place for part in index.parts for source in part.sources}
            self._build(index, (wanted for place, wanted in found.items() if place not in held), advance)
            erasable = [wanted for wanted in found.values() if wanted.terms]
            if not erasable or not archive.excisions.refresh():
                return
            again = (
                wanted_of(archive, one.entry) for one in erasable if one.copy and one.copy.is_behind(archive)
            )
            found.update({wanted.source.place: wanted for wanted in again if wanted})

    @contextmanager
    def _checking_files(self, index: Index, span: Span) -> Iterator[set[CachedFile]]:
        """Read the span's files in the background. On leaving, the set holds those that are damaged."""
        files, damaged = [part.file for part in index.parts if part.has_records_in(span)], set[CachedFile]()
        pool = ThreadPoolExecutor(CHECKSUM_THREADS)
        try:
            sound = pool.map(lambda file: file.is_untouched(self.folder, read=True), files)
            yield damaged
            damaged.update(file for file, is_sound in zip(files, sound, strict=True) if not is_sound)
        finally:
            pool.shutdown(cancel_futures=True)
        for file in damaged:
            path = self.folder / file.name
            if path.exists() or not path.with_suffix(LABEL).exists():  # otherwise a sweep has dropped it
                log.warning("The cache's %s was changed or damaged, and is made again.", file.name)

    def _build(
        self,
        index: Index,
        missing: Iterator[Wanted],
        advance: Callable[[int], None],
    ) -> None:
        saved = time.monotonic()
        for part in build_parts(self._archive, self.folder, missing, self._workers):
            index.parts.append(part)
            advance(len(part.sources))
            if time.monotonic() - saved > SAVE_SECONDS:  # a build that is stopped goes on from here
                index.save(self.folder)
                saved = time.monotonic()

    def _snapshot(
        self,
        index: Index,
        parts: list[Part],
        used: list[CachedSegment],
        span: Span,
        at: datetime,
        *,
        refreshed: bool,
    ) -> Snapshot:
        names = sorted(part.file.name for part in parts)
        files, wide = [self.folder / name for name in names], _widened(span)
        repeats = f"repeats-{sha256(ascii([names, wide]).encode()).hexdigest()[:32]}.parquet"
        known = index.repeats
        stale = not (known and known.name == repeats and known.is_untouched(self.folder, read=True))
        if stale:
            write_repeats(files, wide, self.folder / repeats, self._memory_mb)
            index.repeats = CachedFile.of(self.folder, repeats)
        if stale or refreshed:
            index.save(self.folder)
            wanted = {self.folder / file.name for file in index.files()}
            for path in set(self.folder.rglob("*.parquet")) - wanted:
                path.unlink(missing_ok=True)
            for path in set(self.folder.rglob(f"*{LABEL}")) - {file.with_suffix(LABEL) for file in wanted}:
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


def _was_cold(part: Part, wanted: Container[Place]) -> bool:
    """A restored segment is listed as it was before, so only another attempt to read it tells."""
    return any(f.kind == "cold" for source in part.sources if source.place in wanted for f in source.findings)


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
