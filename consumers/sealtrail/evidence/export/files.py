"""Files that are hashed as they are written or read, so that what is hashed is what was used."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

from sealtrail.errors import FormatError
from sealtrail.evidence.export.layout import MAX_LINE_BYTES, FileRef


class HashedFile:
    def __init__(self, path: Path, mode: Literal["rb", "xb"]) -> None:
        self._file, self._hash, self._size = path.open(mode), sha256(), 0

    def write(self, line: bytes) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise FormatError("An event takes more than 64 MiB as a line.", fix="Choose a range without it.")
        self._file.write(self._passing(line))

    def read_line(self) -> bytes:
        """Empty at the end. A line past the limit comes in pieces, none of which is valid."""
        return self._passing(self._file.readline(MAX_LINE_BYTES))

    def finish(self) -> FileRef:
        if self._file.writable():
            self._file.flush()
            os.fsync(self._file.fileno())
        else:
            while self._passing(self._file.read(1 << 20)):
                pass
        return FileRef(self._size, self._hash.hexdigest())

    def close(self) -> None:
        self._file.close()

    def _passing(self, data: bytes) -> bytes:
        self._hash.update(data)
        self._size += len(data)
        return data
