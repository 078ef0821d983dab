"""Open segments wait on disk, under one budget for all partitions.

The files have no names, so they go with the process: after a crash the sealer reads Kafka again.
"""

import os
import tempfile
from io import FileIO
from pathlib import Path

from sealtrail.errors import ConfigError

NEARLY_FULL = 0.8  # of the budget; the sealer then commits its largest open segment


class Spool:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self.max_bytes = max_bytes
        self.used_bytes = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot use {folder}: {error.strerror}.", fix="Set sealer.spool_dir."
            ) from None

    @property
    def nearly_full(self) -> bool:
        return self.used_bytes > NEARLY_FULL * self.max_bytes


class SpoolFile:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._file: FileIO | None = None
        self.size = 0

    def append(self, data: bytes) -> bool:
        """False, and nothing added, if the budget or the disk is full."""
        if self._spool.used_bytes + len(data) > self._spool.max_bytes:
            return False
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._spool.folder, buffering=0)  # noqa: SIM115
            if os.pwrite(self._file.fileno(), data, self.size) != len(data):
                return False
        except OSError:
            return False
        self.size += len(data)
        self._spool.used_bytes += len(data)
        return True

    def read(self) -> bytes:
        """May return less than was written, or other bytes: the caller checks its hash."""
        try:
            return os.pread(self._file.fileno(), self.size, 0) if self._file else b""
        except OSError:
            return b""

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._spool.used_bytes -= self.size
        self._file, self.size = None, 0
