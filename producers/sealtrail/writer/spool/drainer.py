"""The thread that keeps sending a spool while its agent runs."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sealtrail.errors import SealtrailError
from sealtrail.writer.failures import log
from sealtrail.writer.kafka_sink import KafkaSink
from sealtrail.writer.spool.appender import Appender
from sealtrail.writer.spool.sender import BatchSender, FileSender, OrphanedSpools

_PAUSE_SECONDS = 1
_LINGER_SECONDS = 0.02  # so that a busy agent's events travel in batches
_SEARCH_SECONDS = 5  # how often it looks for spools that dead processes left
_STOP_SECONDS = 3
_POLL_SECONDS = 0.002
_CHECK_SECONDS = 0.05  # how often a long wait checks whether it should end


class SpoolDrainer:
    def __init__(
        self,
        root: Path,
        kafka: KafkaSink,
        sender: BatchSender,
        own: Appender | None = None,
        after_round: Callable[[], None] = lambda: None,
    ) -> None:
        self._root = root
        self._kafka = kafka
        self._sender = sender
        self._own = own
        self._after_round = after_round
        self._own_file: FileSender | None = None
        self._orphans = OrphanedSpools(root, sender, lambda problem: log.error("sealtrail: %s", problem))
        self._next_search = 0.0
        self._failing = False
        self._finishing = False
        self._stopped = False
        self._wakeup = threading.Event()
        self._awaited = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sealtrail-spool-sender", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wakeup.set()

    def catch_up(self, seconds: float) -> bool:
        """Wait until Kafka has all that this process has spooled. False on a timeout or a failure."""
        end, deadline = self._own and self._own.end, time.monotonic() + seconds
        while end and not self._has_sent(*end):
            if self._kafka.problem or self._failing or time.monotonic() >= deadline:
                return False
            self._awaited.set()
            time.sleep(_POLL_SECONDS)
        return True

    def close(self, seconds: float) -> None:
        """Keep sending for at most `seconds`, and stop early if Kafka is known to be down."""
        self._finishing = True
        self._wakeup.set()
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and time.monotonic() < deadline:
            self._thread.join(_CHECK_SECONDS)
            if self._kafka.problem or self._failing:
                break
        unsent = self._thread.is_alive()
        self._stopped = True
        self._wakeup.set()
        self._kafka.close()
        self._thread.join(_STOP_SECONDS)
        if unsent:
            log.warning(
                "sealtrail: events remain in %s. Run `sealtrail spool send`, or start a recorder.",
                self._root,
            )

    def _has_sent(self, path: Path, offset: int) -> bool:
        file = self._own_file
        return file.acknowledged_offset >= offset if file and file.path == path else not os.path.exists(path)

    def _run(self) -> None:
        idle = False
        while not self._stopped:
            finishing = self._finishing
            self._wakeup.clear()
            # One batch of our own spool and one of the orphans, so that neither holds up the other.
            busy = [self._attempt(self._send_own, idle or finishing), self._attempt(self._send_orphans)]
            self._attempt(self._after_round)
            self._failing = None in busy
            if any(busy):
                continue
            if finishing and not self._failing:
                break
            if self._failing:
                self._pause()
            else:
                idle = not self._wakeup.wait(0 if self._finishing else _PAUSE_SECONDS)
                self._awaited.wait(0 if self._finishing else _LINGER_SECONDS)
                self._awaited.clear()
        self._orphans.close()
        if self._own:
            self._own.close()

    def _pause(self) -> None:
        deadline = time.monotonic() + _PAUSE_SECONDS
        while not self._stopped and time.monotonic() < deadline:
            time.sleep(_CHECK_SECONDS)

    def _attempt(self, step: Callable[..., bool | None], *arguments: bool) -> bool | None:
        """Return whether the step has more to do, or None if it failed."""
        try:
            return step(*arguments)
        except (SealtrailError, OSError) as error:
            if not self._failing and not self._stopped:
                log.warning("sealtrail: events are waiting in the spool. %s", error)
            return None

    def _send_own(self, retire: bool) -> bool:
        if self._own is None or (oldest := self._own.oldest()) is None:
            return False
        path, synced_bytes = oldest
        if self._own_file is None or self._own_file.path != path:
            self._own_file = FileSender(path, self._sender)
        if self._own_file.send_batch(synced_bytes) or synced_bytes is None:
            return synced_bytes is None or retire or self._own_file.offset < synced_bytes
        if retire:  # end the file, so that it is removed and an idle process takes no room in the spool
            self._own.retire(path, self._own_file.offset)
        return retire

    def _send_orphans(self) -> bool:
        if time.monotonic() < self._next_search:
            return False
        if not (busy := self._orphans.step()):
            self._next_search = time.monotonic() + _SEARCH_SECONDS
        return busy
