"""A thread that writes events for callers that must not wait: event loops, and any in observe mode."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from sealtrail.recorder.delivery import Delivery

MAX_BACKLOG_EVENTS = 50_000
MAX_BACKLOG_BYTES = 128 << 20
_IDLE_SECONDS = 1


class Backlog:
    """Runs jobs in order. They must not raise. `between_jobs` also runs after each quiet second."""

    def __init__(self, between_jobs: Callable[[], None]) -> None:
        self.jobs: deque[tuple[Callable[[], None], int]] = deque()  # each stays until it has run
        self._bytes = 0
        self._between_jobs = between_jobs
        self._stopped = False
        # It takes no lock, so a signal handler or a collected generator may add a job at any moment.
        self._bell: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._work, name="sealtrail-backlog", daemon=True).start()

    @property
    def crowded(self) -> bool:
        return len(self.jobs) >= MAX_BACKLOG_EVENTS or self._bytes >= MAX_BACKLOG_BYTES

    def add(self, job: Callable[[], None], size_bytes: int = 0) -> None:
        self._bytes += size_bytes
        self.jobs.append((job, size_bytes))
        if self._bell.empty():
            self._bell.put(None)

    def catch_up(self, seconds: float) -> bool:
        """Wait for the jobs added so far."""
        if not self.jobs:
            return True
        reached = Delivery()
        self.add(lambda: reached.set_result(None))
        return reached.wait(seconds)

    def stop(self) -> None:
        self._stopped = True
        self._bell.put(None)

    def _work(self) -> None:
        while not self._stopped:
            with suppress(Empty):
                self._bell.get(timeout=_IDLE_SECONDS)
            while self.jobs and not self._stopped:
                job, size_bytes = self.jobs[0]
                job()
                self.jobs.popleft()
                self._bytes -= size_bytes
                del job  # it may hold megabytes
                self._between_jobs()
            self._between_jobs()
