"""What the cache holds, and what each file was made from."""

from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import msgspec
import xxhash
from msgspec import Struct

from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.reader.findings import Finding

FORMAT = 2  # part of the folder's name, so another format starts afresh
_INDEX = "index"
_CHUNK_BYTES = 1 << 20


class File(Struct, frozen=True):
    name: str
    status: tuple[int, ...]
    digest: str

    @classmethod
    def of(cls, folder: Path, name: str) -> "File":
        return cls(name, status_of(folder / name), _digest(folder / name))

    def is_untouched(self, folder: Path, *, read: bool) -> bool:
        """Any write changes the status. Only reading the file finds a disk that has rotted."""
        path = folder / self.name
        return status_of(path) == self.status and (not read or _digest(path) == self.digest)


class Source(Struct, frozen=True):
    """A segment, as it was when it was checked."""

    partition: Partition
    sequence: int
    manifest_sha256: str
    period: tuple[datetime, datetime]
    retain_until: datetime
    times_ms: tuple[int, int]
    stored_as: str  # changes when anything at the segment's key does
    findings: tuple[Finding, ...] = ()
    undecodable: int = 0
    undecodable_named: tuple[str, ...] = ()

    @property
    def place(self) -> tuple[Partition, int]:
        return self.partition, self.sequence


class Part(Struct, frozen=True):
    file: File
    sources: tuple[Source, ...]


class Check(Struct, frozen=True):
    """One comparison of the cache with the archive."""

    span: Span
    time: datetime
    problems: tuple[Finding, ...]


class Index(Struct):
    parts: list[Part] = []
    checks: list[Check] = []
    vanished: list[Source] = []  # verified once, and no longer in the archive
    repeats: File | None = None

    def files(self) -> Iterator[File]:
        yield from (part.file for part in self.parts)
        yield from filter(None, [self.repeats])

    @classmethod
    def load(cls, folder: Path) -> "Index":
        """An index that is missing, damaged or from another cache vouches for nothing."""
        data = (folder / _INDEX).read_bytes() if (folder / _INDEX).exists() else b""
        checksum, _, body = data.partition(b"\n")
        return msgspec.json.decode(body, type=cls) if checksum == _checksum(folder, body) else cls()

    def save(self, folder: Path) -> None:
        body, draft = msgspec.json.encode(self), folder / f"{_INDEX}.new"
        draft.write_bytes(_checksum(folder, body) + b"\n" + body)
        draft.replace(folder / _INDEX)


def status_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _checksum(folder: Path, body: bytes) -> bytes:
    return sha256(folder.name.encode() + body).hexdigest().encode()


def _digest(path: Path) -> str:
    digest, chunk = xxhash.xxh3_64(), memoryview(bytearray(_CHUNK_BYTES))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(chunk):
            digest.update(chunk[:size])
    return digest.hexdigest()
