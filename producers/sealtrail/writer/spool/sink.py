"""A sink whose acknowledgement means that the record is synced to the local disk."""

import threading
from pathlib import Path
from queue import SimpleQueue

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.writer.events_sink import EventsSink
from sealtrail.writer.failures import TOO_MANY_FILES, is_out_of_files
from sealtrail.writer.sink import Delivery, Record
from sealtrail.writer.spool.appender import Appender
from sealtrail.writer.spool.drainer import SpoolDrainer
from sealtrail.writer.spool.files import FIRST_LINE, SPLIT_FIRST_LINE, format_line, used_bytes
from sealtrail.writer.spool.sender import BatchSender

MAX_FILE_BYTES = 8 << 20
MAX_UNSYNCED_BYTES = 64 << 20
_MAX_BATCH_BYTES = 1 << 20
_NEARLY_FULL_SHARE = 0.9
_STOP_SECONDS = 1
_MIN_FILES = 16  # in a full spool, so that sending frees its room a little at a time


class SpoolSink:
    """Every record goes to the disk first and to Kafka from there, so an outage does not slow the agent."""

    def __init__(self, root: Path, max_bytes: int, kafka: EventsSink, sender: BatchSender) -> None:
        self.timeout_seconds = kafka.timeout_seconds
        self._root = root
        self._max_bytes = max_bytes
        self._kafka = kafka
        self._unsynced_bytes = 0
        try:
            self._appender = Appender(root, min(MAX_FILE_BYTES, max_bytes // _MIN_FILES))
            self._measure()
        except OSError as error:
            kafka.close()
            if is_out_of_files(error):
                raise ConfigError(TOO_MANY_FILES) from None
            raise ConfigError(
                f"Cannot use the spool {root}: {error.strerror}.",
                fix="Set recorder.spool_dir to a folder that this agent may write to.",
            ) from None
        self._queue: SimpleQueue[tuple[bytes, Delivery] | None] = SimpleQueue()
        self.drainer = SpoolDrainer(root, kafka, sender, self._appender, self._measure)
        self._thread = threading.Thread(target=self._run, name="sealtrail-spool-writer", daemon=True)
        self._thread.start()

    @property
    def nearly_full(self) -> bool:
        expected = self._used_bytes + self._unsynced_bytes
        return expected >= self._max_bytes * _NEARLY_FULL_SHARE or self._unsynced_bytes >= MAX_UNSYNCED_BYTES

    @property
    def problem(self) -> str:
        return self._kafka.problem

    def splits(self) -> bool:
        return self._kafka.splits()

    def send(self, record: Record) -> Delivery:
        delivery = Delivery()
        size = len(line := format_line(record))
        self._unsynced_bytes += size
        self._queue.put((line, delivery))
        return delivery

    def wait(self, delivery: Delivery) -> None:
        delivery.wait(self.timeout_seconds)

    def flush_until(self, delivery: Delivery) -> None:
        """Nothing lingers here: each delivery settles as soon as its record is synced."""

    def close(self) -> None:
        """The caller closes `drainer` afterwards."""
        self._queue.put(None)
        self._thread.join(_STOP_SECONDS)

    def _measure(self) -> None:
        self._used_bytes = used_bytes(self._root)

    def _run(self) -> None:
        closing = False
        while not closing:
            batch: list[tuple[bytes, Delivery]] = []
            size = 0
            while size < _MAX_BATCH_BYTES and not (batch and self._queue.empty()):
                if (item := self._queue.get()) is None:
                    closing = True
                    break
                batch.append(item)
                size += len(item[0])
            failures = self._store(batch)
            self._unsynced_bytes -= size
            for _, delivery in batch:
                if failure := failures.get(delivery):
                    delivery.set_exception(failure)
                else:
                    delivery.set_result(None)
            self.drainer.wake()

    def _store(self, batch: list[tuple[bytes, Delivery]]) -> dict[Delivery, UnavailableError]:
        """Append the batch with one fsync, and return the failures."""
        failures = {}
        fitting = []
        try:
            used = used_bytes(self._root)
            for line, delivery in batch:
                if used + len(line) <= self._max_bytes:
                    used += len(line)
                    fitting.append(line)
                else:
                    failures[delivery] = UnavailableError(
                        f"The spool {self._root} is full.",
                        fix="Bring Kafka back or raise recorder.max_spool_bytes.",
                    )
            if fitting:
                self._appender.append(b"".join(fitting), SPLIT_FIRST_LINE if self.splits() else FIRST_LINE)
            self._used_bytes = used
        except OSError as error:
            cause = TOO_MANY_FILES if is_out_of_files(error) else f"{error.strerror}. Check the disk."
            problem = f"Cannot write to the spool {self._root}: {cause}"
            return {delivery: UnavailableError(problem) for _, delivery in batch}
        return failures
