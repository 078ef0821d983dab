"""Loose objects in a bare git repository with SHA-256 ids. Git can read it, and is not needed to write it.

Running git would bring in the user's index, ignore files, attributes and hooks, and would lose file modes.
"""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from sealtrail.base.files import write_atomically
from sealtrail.errors import FormatError

CHUNK_BYTES = 1 << 20
_CONFIG = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = sha256\n"


class Objects:
    """One process at a time may write. An object appears in one step, so a kill leaves none half written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "objects"
        self.added_bytes = 0
        if not (folder / "config").exists():
            for part in (self._folder, folder / "refs" / "snapshots"):
                part.mkdir(parents=True, exist_ok=True)
            (folder / "HEAD").write_text("ref: refs/heads/unused\n")
            write_atomically(folder / "config", _CONFIG)

    def add(self, kind: bytes, content: bytes) -> str:
        data = _header(kind, len(content)) + content
        oid = hashlib.sha256(data).hexdigest()
        if not self.size_of(oid):
            self._store([data])
        return oid

    def add_file(self, descriptor: int, size: int, room_bytes: int) -> str | None:
        """None if it would have to be stored, and is larger than the room. Memory does not grow with it."""
        digest = hashlib.sha256()
        for chunk in _blob(descriptor, size):
            digest.update(chunk)
        if self.size_of(oid := digest.hexdigest()):
            return oid
        return self._store(_blob(descriptor, size)) if size <= room_bytes else None

    def chunks(self, oid: str) -> Iterator[bytes]:
        """The object's content. After the last chunk it raises if that was not what the id names."""
        digest, inflater, in_header = hashlib.sha256(), zlib.decompressobj(), True
        try:
            with self._path(oid).open("rb") as file:
                while not inflater.eof:
                    packed = inflater.unconsumed_tail or file.read(CHUNK_BYTES)
                    chunk = inflater.decompress(packed, CHUNK_BYTES)
                    if not packed and not chunk:
                        break
                    digest.update(chunk)
                    yield chunk.partition(b"\0")[2] if in_header else chunk
                    in_header = False
        except (FileNotFoundError, zlib.error):
            pass
        if digest.hexdigest() != oid:
            raise FormatError(
                f"The snapshot's object {self._path(oid)} is missing or damaged.",
                fix="Choose another snapshot.",
            )

    def read(self, oid: str) -> bytes:
        return b"".join(self.chunks(oid))

    def size_of(self, oid: str) -> int:
        """On disk; 0 if it is not there."""
        try:
            return os.stat(f"{self._folder}/{oid[:2]}/{oid[2:]}").st_size
        except FileNotFoundError:
            return 0

    def all(self) -> Iterator[str]:
        return (path.parent.name + path.name for path in self._folder.glob("??/*"))

    def remove(self, oid: str) -> None:
        self._path(oid).unlink()

    def _store(self, chunks: Iterable[bytes]) -> str:
        digest, deflater, draft = hashlib.sha256(), zlib.compressobj(1), self._folder / "draft"
        with draft.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(deflater.compress(chunk))
            file.write(deflater.flush())
            self.added_bytes += file.tell()
        path = self._path(oid := digest.hexdigest())
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
        return oid

    def _path(self, oid: str) -> Path:
        return self._folder / oid[:2] / oid[2:]


def _header(kind: bytes, size: int) -> bytes:
    return b"%s %d\0" % (kind, size)


def _blob(descriptor: int, size: int) -> Iterator[bytes]:
    yield _header(b"blob", size)
    for offset in range(0, size, CHUNK_BYTES):
        wanted = min(CHUNK_BYTES, size - offset)
        # A file that shrinks meanwhile is padded. It has a new ctime, so the next snapshot reads it again.
        yield os.pread(descriptor, wanted, offset).ljust(wanted, b"\0")
