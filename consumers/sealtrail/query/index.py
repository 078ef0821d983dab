"""The cache's index: its Parquet files, the segments that each was made from, and its last refreshes."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from hashlib import file_digest, sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash
from msgspec import Struct

from sealtrail.base.files import write_atomically
from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.chain.names import manifest_key
from sealtrail.reader import ChainEntry, Finding
from sealtrail.reader.content_terms import ContentTerms
from sealtrail.reader.copies import Copy

MAX_REFRESHES = 16  # remembered, so that the cache alone can answer for several ranges
FORMAT = 2  # part of the folder's name, so another format starts afresh
_INDEX = "index"

Place = tuple[Partition, int]  # of a manifest: its partition and sequence number


class CachedFile(Struct, frozen=True):
    name: str
    status: tuple[int, ...]
    digest: str

    @classmethod
    def of(cls, folder: Path, name: str) -> "CachedFile":
        return cls(name, status_of(folder / name), _digest(folder / name))

    def is_untouched(self, folder: Path, *, read: bool) -> bool:
        """Any write changes the file's status, which is quick to check. `read` also finds a failing disk."""
        path = folder / self.name
        return status_of(path) == self.status and (not read or _digest(path) == self.digest)


class CachedSegment(Struct, frozen=True):
    """A segment, as it was when it was checked."""

    partition: Partition
    sequence: int
    manifest_sha256: str
    period: tuple[datetime, datetime]
    retain_until: datetime
    times_ms: tuple[int, int]
    stored_as: str  # changes when anything at the key of the segment or its content does
    findings: tuple[Finding, ...] = ()
    undecodable: int = 0
    undecodable_named: tuple[str, ...] = ()

    @property
    def place(self) -> Place:
        return self.partition, self.sequence

    def period_overlaps(self, span: Span) -> bool:
        """If so, a walk over the span's manifests must meet this one."""
        start, end = self.period
        return (span.since is None or span.since < end) and (span.until is None or start < span.until)

    def has_records_in(self, span: Span) -> bool:
        return span.meets(*self.times_ms)


class Wanted(NamedTuple):
    """A segment that the archive has now, with all that a worker needs to read it."""

    entry: ChainEntry
    source: CachedSegment
    terms: ContentTerms | None = None
    copy: Copy | None = None  # None unless erasable content is stored


class Part(Struct, frozen=True):
    """One Parquet file, and the segments whose events it holds."""

    file: CachedFile
    sources: tuple[CachedSegment, ...]

    def has_records_in(self, span: Span) -> bool:
        return any(source.has_records_in(span) for source in self.sources)

    def matches(self, found: Mapping[Place, CachedSegment], span: Span) -> bool:
        """False if a segment has changed or gone. `found` are those that the archive has now in the span."""
        for was in self.sources:
            if now := found.get(was.place):
                if (now.manifest_sha256, now.stored_as) != (was.manifest_sha256, was.stored_as):
                    return False
            elif was.period_overlaps(span):
                return False
        return True


class Refresh(Struct, frozen=True):
    """One comparison of the cache with the archive."""

    span: Span
    time: datetime
    problems: tuple[Finding, ...]


class Index(Struct):
    parts: list[Part] = []
    checks: list[Refresh] = []
    vanished: list[CachedSegment] = []  # verified once, and no longer in the archive
    repeats: CachedFile | None = None  # lists the re-sent events and id conflicts of the last range

    def files(self) -> Iterator[CachedFile]:
        yield from (part.file for part in self.parts)
        yield from filter(None, [self.repeats])

    def keep(self, parts: list[Part]) -> None:
        """Once a part is dropped, the cache alone can answer for no range that was checked before."""
        if len(parts) < len(self.parts):
            self.parts, self.checks = parts, []

    def note_vanished(self, found: Mapping[Place, CachedSegment], span: Span, now: datetime) -> list[Finding]:
        """Reports the manifests that an earlier query verified, and that are gone or replaced in `found`.

        An archive whose newest manifests were deleted still verifies, and would just give shorter answers.
        """
        findings, vanished = [], {}
        for source in [*self.vanished, *(source for part in self.parts for source in part.sources)]:
            current = found.get(source.place)
            if (current and current.manifest_sha256 == source.manifest_sha256) or source.retain_until <= now:
                continue
            if current or source.period_overlaps(span):
                findings.append(_vanished(source, replaced=current is not None))
            elif source not in self.vanished:
                continue
            vanished[source.manifest_sha256] = source
        self.vanished = list(vanished.values())
        return findings

    def note_refresh(self, new: Refresh) -> None:
        """An older refresh is forgotten if this one covers its range, or found a problem that it missed."""
        older = [
            old
            for old in self.checks
            if not new.span.covers(old.span) and set(new.problems) <= set(old.problems)
        ]
        self.checks = [new, *older][:MAX_REFRESHES]

    @classmethod
    def load(cls, folder: Path) -> "Index":
        """An index that is missing, damaged or copied from another cache's folder counts as empty."""
        data = (folder / _INDEX).read_bytes() if (folder / _INDEX).exists() else b""
        checksum, _, body = data.partition(b"\n")
        return msgspec.json.decode(body, type=cls) if checksum == _checksum(folder, body) else cls()

    def save(self, folder: Path) -> None:
        body = msgspec.json.encode(self)
        write_atomically(folder / _INDEX, _checksum(folder, body) + b"\n" + body)


def status_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _checksum(folder: Path, body: bytes) -> bytes:
    return sha256(folder.name.encode() + body).hexdigest().encode()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, xxhash.xxh3_64).hexdigest()


def _vanished(source: CachedSegment, *, replaced: bool) -> Finding:
    kind, what = ("pin-conflict", "another is in its place") if replaced else ("object-missing", "it is gone")
    message = f"An earlier query verified this manifest, and now {what}. --rebuild forgets earlier queries."
    return Finding(kind, message, manifest_key(*source.place), source.partition, None, source.manifest_sha256)
