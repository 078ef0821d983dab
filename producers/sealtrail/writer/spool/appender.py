"""Writes one process's spool files."""

import errno
import os
import threading
from contextlib import suppress
from pathlib import Path

from sealtrail.writer.spool.files import FIRST_LINE, FolderLock, files_in, sync_folder


class Appender:
    """One thread appends. Another may read what is synced, and retire a file once it is sent."""

    def __init__(self, root: Path, max_file_bytes: int) -> None:
        self._root = root
        self._max_file_bytes = max_file_bytes
        self._folder_lock = FolderLock.create(root)
        self._lock = threading.Lock()
        self._files_made = 0
        self._path: Path | None = None
        self._descriptor = -1
        self._synced_bytes = 0
        self._first_line = FIRST_LINE
        self.end: tuple[Path, int] | None = None  # the file and offset after the last lines appended

    def append(self, lines: bytes, first_line: bytes = FIRST_LINE) -> None:
        """Return once the lines are on the disk, or raise OSError and keep none of them."""
        with self._lock:
            try:
                is_full = self._synced_bytes >= self._max_file_bytes
                if self._path is None or is_full or first_line != self._first_line:
                    self._start_file()
                    self._first_line = first_line
                unwritten = memoryview(lines := lines if self._synced_bytes else first_line + lines)
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
                os.fsync(self._descriptor)
                if not os.fstat(self._descriptor).st_nlink:
                    raise FileNotFoundError(errno.ENOENT, "the spool's file was removed")
            except OSError:
                if self._path is not None:  # after a failed fsync, later ones prove nothing about this file
                    with suppress(OSError):
                        os.ftruncate(self._descriptor, self._synced_bytes)
                    self._end_file()
                raise
            self._synced_bytes += len(lines)
            self.end = (self._path, self._synced_bytes) if self._path else None

    def oldest(self) -> tuple[Path, int | None] | None:
        """The oldest file and, if it is still being written, how much of it is synced."""
        with self._lock:
            if not (files := files_in(self._folder_lock.path)):
                return None
            return files[0], self._synced_bytes if files[0] == self._path else None

    def retire(self, path: Path, sent_bytes: int) -> None:
        """Write no more to this file, unless it has grown past what was sent."""
        with self._lock:
            if path == self._path and sent_bytes == self._synced_bytes:
                self._end_file()

    def close(self) -> None:
        with self._lock:
            self._end_file()
            self._folder_lock.release()

    def _start_file(self) -> None:
        self._end_file()
        if not self._folder_lock.path.exists():
            self._folder_lock.unlock()
            self._folder_lock = FolderLock.create(self._root)
        path = self._folder_lock.path / f"{self._files_made:08d}.spool"
        self._files_made += 1
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._path, self._synced_bytes = path, 0
        sync_folder(self._folder_lock.path)

    def _end_file(self) -> None:
        if self._path is not None:
            self._path = None
            os.close(self._descriptor)
