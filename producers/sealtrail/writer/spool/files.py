"""A spool's folders, their locks, and the format of their files.

    ROOT/START-RANDOM/00000000.spool    one folder for each process; the files sort by age
    ROOT/START-RANDOM/00000000.sent     how far Kafka has acknowledged that file

The owner holds an flock on its folder. The system frees that however the owner dies, and whoever takes the
lock next sends the rest. A .spool file is this first line, and then a record a line:

    sealtrail-spool 1
    CRC32 ["BASE64 key","BASE64 value",[["header name","BASE64 value"]]]

CRC32 is 8 hex digits over the JSON after the space. The bytes are final, so sending a record twice repeats
it exactly; and damage costs only the lines that it touches.

A file that may hold split records opens with `sealtrail-spool 2`, and those records have a fourth member,
`true`. A release that would send their content to be locked refuses such a file.
"""

import hashlib
import os
import re
import secrets
import time
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics
from sealtrail.writer.sink import Record

FIRST_LINE = b"sealtrail-spool 1\n"
SPLIT_FIRST_LINE = b"sealtrail-spool 2\n"
FIRST_LINES = (FIRST_LINE, SPLIT_FIRST_LINE)
MAX_LINE_BYTES = 2 << 20
_ANY_FIRST_LINE = re.compile(rb"sealtrail-spool \d+\n")


def spool_root(settings: Settings) -> Path:
    """The folder is named for the topic, and by default the cluster, so deployments never share a spool."""
    topic = Topics(settings.kafka.topic_prefix).events
    if settings.recorder.spool_dir:
        return settings.recorder.spool_dir / topic
    from platformdirs import user_state_path

    cluster = hashlib.sha256((settings.kafka.bootstrap_servers or "").encode()).hexdigest()[:12]
    return user_state_path("sealtrail") / "agent-spool" / cluster / topic


def folders_in(root: Path) -> list[Path]:
    return sorted(root.glob("[0-9]*-????????"))


def files_in(folder: Path) -> list[Path]:
    try:
        return sorted(folder / name for name in os.listdir(folder) if name.endswith(".spool"))
    except FileNotFoundError:
        return []


def used_bytes(root: Path) -> int:
    total = 0
    for folder in os.listdir(root) if root.exists() else ():
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    total += entry.stat().st_size
    return total


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FolderLock:
    """The lock on one folder."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor: int | None = descriptor
        _held_locks.add(self)

    @classmethod
    def take(cls, path: Path) -> "FolderLock | None":
        """None if another process or sender has it, or it is gone."""
        import fcntl  # only the spool needs a POSIX system

        try:
            lock = cls(path, descriptor := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():
                return lock
        except BlockingIOError:
            pass
        lock.unlock()
        return None

    @classmethod
    def create(cls, root: Path) -> "FolderLock":
        missing = [folder for folder in (root, *root.parents) if not folder.exists()]
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:  # try again if another process locks the new, empty folder first
            path = root / f"{time.time_ns()}-{secrets.token_hex(4)}"
            path.mkdir()
            if lock := cls.take(path):
                for made in (path, *missing):
                    sync_folder(made.parent)
                return lock

    def release(self) -> None:
        """Unlock the folder, and remove it if all in it has been sent."""
        with suppress(OSError):
            if not files_in(self.path):
                for progress in self.path.glob("*.sent"):
                    progress.unlink()
                self.path.rmdir()
        self.unlock()

    def unlock(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


_held_locks: weakref.WeakSet[FolderLock] = weakref.WeakSet()


def _unlock_inherited_locks() -> None:
    # A forked child shares its parent's locks. If it kept them, nobody could send a dead parent's events.
    for lock in list(_held_locks):
        lock.unlock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_inherited_locks)


_decode = msgspec.json.Decoder(Record).decode


def format_line(record: Record) -> bytes:
    return add_checksum(msgspec.json.encode(record[: 4 if record.split else 3]))


def parse_line(line: bytes) -> Record | None:
    """None for a damaged line."""
    try:
        return _decode(strip_checksum(line))
    except msgspec.DecodeError:
        return None


def is_other_version(first_line: bytes) -> bool:
    return first_line not in FIRST_LINES and _ANY_FIRST_LINE.fullmatch(first_line) is not None


def add_checksum(text: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(text), text)


def strip_checksum(line: bytes) -> bytes:
    """The line's text, or nothing if its checksum fails."""
    text = line[9:].removesuffix(b"\n")
    return text if line[:9] == b"%08x " % zlib.crc32(text) else b""
