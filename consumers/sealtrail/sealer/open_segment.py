"""The records of one partition that are chained but not yet committed.

They wait on disk. After a crash they are gone, and the sealer reads them from Kafka again.
"""

import os
import tempfile
import time
from collections.abc import Container, Iterator
from hashlib import sha256
from io import FileIO
from operator import itemgetter
from pathlib import Path

from sealtrail.chain.batches import chain_into
from sealtrail.chain.links import Records
from sealtrail.chain.manifest import ChainState, LastRecord, Offsets, RecordTimes
from sealtrail.chain.segment import BLOCK_RECORDS, MAX_BLOCK_BYTES, format_block, format_header, parse_segment
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.events.confluent import names_id
from sealtrail.events.schema import ID_BYTES, MARKER, PREFIX_BYTES

BLOCK_BYTES = 512 << 10
MAX_UNKNOWN_SCHEMAS = 32
MAX_NOTED_IDS = 256
NEARLY_FULL = 0.8  # of the budget; the sealer then commits its largest open segment
_PREFIX = itemgetter(slice(PREFIX_BYTES))


class SpoolDamagedError(SealtrailError):
    """The disk gave back other bytes than it took."""


class Spool:
    """One disk budget for all open segments. Its files have no names, so they go with the process."""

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


class OpenSegment:
    def __init__(
        self, start: ChainState, start_offset: int, spool: Spool, max_bytes: int, known: Container[bytes]
    ) -> None:
        self.start = start
        self.start_offset = self.next_offset = start_offset
        self.tree = start.tree
        self.link = self._start_link = bytes.fromhex(start.link)
        self.last_record: LastRecord | None = None
        self.times: RecordTimes | None = None
        self.unpacked_size = 0
        self.prefixes: set[bytes] = set()
        self.more_unknown_schemas = False
        self._ids_seen_at: dict[bytes, float] = {}
        self._more_ids_seen_at: float | None = None
        self.spool_refused = False
        self._known = known
        self._max_bytes = max_bytes
        self._file = SpoolFile(spool)
        self._spooled_hash = sha256()
        self._block = bytearray()
        self._block_count = 0

    @property
    def record_count(self) -> int:
        return self.tree.size - self.start.tree_size

    @property
    def offsets(self) -> Offsets:
        undelivered = self.next_offset - self.start_offset - self.record_count
        return Offsets(self.start_offset, self.next_offset, undelivered)

    @property
    def spooled_bytes(self) -> int:
        return self._file.size

    @property
    def full(self) -> bool:
        return self.spool_refused or self._file.size + len(self._block) >= self._max_bytes

    def add(self, records: Records) -> int:
        """Chain records until a block is full, and return how many that took."""
        block, size_before = self._block, len(self._block)
        limit = min(BLOCK_BYTES, self._max_bytes - self._file.size)
        links = chain_into(block, records[: BLOCK_RECORDS - self._block_count], self.link, limit)
        taken = records[: len(links)]
        if len(block) > MAX_BLOCK_BYTES:
            del block[size_before:]
            raise UnavailableError(
                f"The record at offset {taken.offsets[-1]} is over 100 MiB, which no verifier would read.",
                fix="Save it, then delete records up to it: the sealer declares the loss and goes on.",
            )
        previous, self.link = [self.link, *links[-2:]][-2:]
        self.tree = self.tree.grown(links)
        self.last_record = LastRecord(taken.offsets[-1], previous.hex())
        self.next_offset = taken.offsets[-1] + 1
        self.unpacked_size += len(block) - size_before
        self._block_count += len(taken)
        self._note_times(taken.times_ms)
        self._note_schemas(taken.values)
        if self._block_count == BLOCK_RECORDS or len(block) >= BLOCK_BYTES:
            self._spool_block()
        return len(taken)

    def _note_times(self, times_ms: list[int]) -> None:
        times = set(times_ms)
        if self.times:
            times |= {self.times.least_ms, self.times.greatest_ms}
        self.times = RecordTimes(min(times), max(times))

    def _note_schemas(self, values: list[bytes | None]) -> None:
        for prefix in sorted(set(map(_PREFIX, filter(None, values))) - self.prefixes):
            # Junk with made-up prefixes must not crowd out the schemas that readers need.
            if prefix in self._known:
                self.prefixes.add(prefix)
            elif len(prefix) == PREFIX_BYTES and prefix.startswith(MARKER):
                if sum(seen not in self._known for seen in self.prefixes) < MAX_UNKNOWN_SCHEMAS:
                    self.prefixes.add(prefix)
                else:
                    self.more_unknown_schemas = True
            elif names_id(prefix):
                if len(self._ids_seen_at) < MAX_NOTED_IDS or prefix[:ID_BYTES] in self._ids_seen_at:
                    self._ids_seen_at[prefix[:ID_BYTES]] = time.monotonic()
                else:
                    self._more_ids_seen_at = time.monotonic()

    def registry_ids(self) -> Iterator[tuple[bytes, float]]:
        """Each registry prefix, and when it was last read. Past those noted, they may repeat."""
        yield from self._ids_seen_at.items()
        if self._more_ids_seen_at is not None:
            for entry in parse_segment(self.data(), self.unpacked_size):
                prefix = (entry.record.value or b"")[:ID_BYTES]
                if names_id(prefix) and prefix not in self._ids_seen_at:
                    yield prefix, self._more_ids_seen_at

    def _spool_block(self) -> None:
        packed = format_block(self._block_count, self._block, self._start_link)
        # A refused block stays in memory, so that the segment can be committed with no room on disk.
        self.spool_refused = not self._file.append(packed)
        if not self.spool_refused:
            self._spooled_hash.update(packed)
            self._block, self._block_count = bytearray(), 0

    def data(self) -> bytes:
        spooled = self._file.read()
        if sha256(spooled).digest() != self._spooled_hash.digest():
            raise SpoolDamagedError(
                "The spool's disk returned damaged data.", fix="Check sealer.spool_dir's disk."
            )
        tail = format_block(self._block_count, self._block, self._start_link) if self._block_count else b""
        return b"".join((format_header(self._start_link), spooled, tail))

    def refill(self, other: "OpenSegment", below_offset: int) -> None:
        """Take over the part of `other` below an offset."""
        for entry in parse_segment(other.data(), other.unpacked_size):
            if entry.record.offset >= below_offset or self.full:
                return
            self.add(Records.of([entry.record]))

    def close(self) -> None:
        self._file.close()
