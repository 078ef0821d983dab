"""Moves spooled records to Kafka. A file is removed only once Kafka has acknowledged all of it."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sealtrail.chain.keys import Signer
from sealtrail.errors import FormatError, UnavailableError
from sealtrail.writer.failures import log
from sealtrail.writer.prepare import prepare
from sealtrail.writer.records import to_record
from sealtrail.writer.sink import Record, Sink, wait_for_all
from sealtrail.writer.spool.files import (
    FIRST_LINES,
    MAX_LINE_BYTES,
    FolderLock,
    add_checksum,
    files_in,
    folders_in,
    is_other_version,
    parse_line,
    strip_checksum,
)

MAX_BATCH_RECORDS = 2000
MAX_BATCH_BYTES = 4 << 20
_MAX_FIRST_LINE_BYTES = 100


@dataclass
class BatchSender:
    """Sends batches to Kafka. Damage that it finds in a spool is reported in events of `agent_id`."""

    sink: Sink
    agent_id: str
    signing_key: Signer | None
    sent: int = 0
    damaged: int = 0

    def send(self, batch: list[Record]) -> None:
        """Leaves in `batch` what Kafka did not acknowledge, and raises UnavailableError if there is any."""
        deliveries = []
        failure: BaseException | None = None
        try:
            for record in batch:
                deliveries.append(self.sink.send(record))
        except UnavailableError as error:
            failure = error
        wait_for_all(deliveries, self.sink.timeout_seconds)
        failures = {delivery: delivery.exception() for delivery in deliveries if delivery.done()}
        acknowledged = {at for at, sent in enumerate(deliveries) if sent in failures and not failures[sent]}
        batch[:] = [record for at, record in enumerate(batch) if at not in acknowledged]
        self.sent += len(acknowledged)
        if batch:
            timed_out = UnavailableError("Kafka gave no acknowledgement.", fix="Check that the broker is up.")
            raise next(filter(None, (*failures.values(), failure)), timed_out)

    def damage_report(self, path: Path, offset: int, records: int, size_bytes: int) -> Record:
        """An error event about damaged lines. It depends on the file alone, so a resend is identical."""
        place = f"{path.parent.name}/{path.name}"
        self.damaged += records
        log.error("sealtrail: damaged records in the spool file %s: %d.", path, records)
        report = {
            "kind": "error",
            "event_id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.agent_id} {place} {offset} {size_bytes}")),
            "agent_id": self.agent_id,
            "timestamp": path.stat().st_mtime_ns,
            "captured": "afterwards",
            "error_type": "spool_damaged",
            "severity": "error",
            "message": f"Spooled records that were cut short or damaged, and are lost: {records}.",
            "attributes": {"damaged_records": records, "damaged_bytes": size_bytes, "file": place},
        }
        return to_record(prepare(report), self.signing_key)


class FileSender:
    def __init__(self, path: Path, sender: BatchSender) -> None:
        self.path = path
        self._progress = path.with_suffix(".sent")
        self._sender = sender
        self._batch: list[Record] = []
        self.offset = 0
        with suppress(OSError, ValueError):  # without the .sent file, records are sent twice and none is lost
            self.offset = int(strip_checksum(self._progress.read_bytes()))
        self.acknowledged_offset = self.offset

    def send_batch(self, synced_bytes: int | None = None) -> bool:
        """Return False if nothing was left. A finished file (no `synced_bytes`) is then removed."""
        if not self._batch:
            self._read_batch(synced_bytes)
        if not self._batch:
            if synced_bytes is None:
                self.path.unlink()
                self._progress.unlink(missing_ok=True)
            return False
        self._sender.send(self._batch)
        self.acknowledged_offset = self.offset
        with suppress(OSError):  # a full disk must not stop the sending that would free it
            self._progress.write_bytes(add_checksum(b"%d" % self.offset))
        return True

    def _read_batch(self, end: int | None) -> None:
        batch: list[Record] = []
        damaged = []
        with self.path.open("rb") as file:
            first_line = file.readline(_MAX_FIRST_LINE_BYTES)
            if is_other_version(first_line):
                raise FormatError(
                    f"{self.path} was written by a newer sealtrail.", fix="Send it with that release."
                )
            file.seek(offset := self.offset or (len(first_line) if first_line in FIRST_LINES else 0))
            while len(batch) < MAX_BATCH_RECORDS and offset - self.offset < MAX_BATCH_BYTES:
                if (end is not None and offset >= end) or not (line := file.readline(MAX_LINE_BYTES)):
                    break
                offset += len(line)
                if record := parse_line(line):
                    batch.append(record)
                else:
                    damaged.append(len(line))
        if damaged:
            batch.append(self._sender.damage_report(self.path, offset, len(damaged), sum(damaged)))
        self._batch, self.offset = batch, offset


class OrphanedSpools:
    """Sends what is in the folders that no running recorder holds, oldest first."""

    def __init__(self, root: Path, sender: BatchSender, on_unreadable: Callable[[str], None]) -> None:
        self._root = root
        self._sender = sender
        self._on_unreadable = on_unreadable
        self._unreadable: set[Path] = set()
        self._folder_lock: FolderLock | None = None
        self._file: FileSender | None = None

    def step(self) -> bool:
        """Send at most one batch. Return False once nothing is left. Raises UnavailableError."""
        folder = self._folder_lock.path if self._folder_lock else None
        try:
            if self._folder_lock is None:
                for folder in folders_in(self._root):
                    if folder not in self._unreadable and (lock := FolderLock.take(folder)):
                        self._folder_lock = lock
                        return True
                return False
            if self._file is None and (files := files_in(self._folder_lock.path)):
                self._file = FileSender(files[0], self._sender)
            if self._file is None:
                self.close()
            elif not self._file.send_batch():
                self._file = None
        except (OSError, FormatError) as error:
            if folder is None:
                raise
            self._unreadable.add(folder)
            self.close()
            denied = f"Cannot use {folder}: {getattr(error, 'strerror', '')}. Check its permissions."
            self._on_unreadable(denied if isinstance(error, OSError) else str(error))
        return True

    def close(self) -> None:
        if self._folder_lock:
            self._folder_lock.release()
        self._folder_lock = self._file = None
