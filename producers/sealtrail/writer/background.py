"""Events that a thread writes for callers that must not wait: event loops, and any in observe mode."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from sealtrail.writer.delivery import Delivery

MAX_BACKLOG_EVENTS = 50_000
MAX_BACKLOG_BYTES = 128 << 20
_VISIT_SECONDS = 0.25


class Backlog:
    """One recorder's jobs, which run in order and must not raise. `between_jobs` also runs now and then."""

    def __init__(self, thread: "BacklogThread", between_jobs: Callable[[], None]) -> None:
        self.jobs: deque[tuple[Callable[[], None], int]] = deque()  # each stays until it has run
        self.between_jobs = between_jobs
        self._thread = thread
        self._stopped = False
        thread.backlogs[self] = None

    @property
    def crowded(self) -> bool:
        """The room is shared, but a recorder with nothing waiting is not refused for what others queued."""
        thread = self._thread
        return bool(self.jobs) and (thread.jobs >= MAX_BACKLOG_EVENTS or thread.bytes >= MAX_BACKLOG_BYTES)

    def add(self, job: Callable[[], None], size_bytes: int = 0) -> None:
        self._thread.jobs += 1
        self._thread.bytes += size_bytes
        self.jobs.append((job, size_bytes))
        self._thread.ask(self)

    def catch_up(self, seconds: float) -> bool:
        """Wait for the jobs added so far."""
        if not self.jobs:
            return True
        reached = Delivery()
        self.add(lambda: reached.set_result(None))
        return reached.wait(seconds)

    def stop(self) -> None:
        """The jobs that are left will not run."""
        self._stopped = True
        self._thread.backlogs.pop(self, None)

    def run_next(self) -> None:
        job, size_bytes = self.jobs[0]
        if not self._stopped:
            job()
        self.jobs.popleft()
        self._thread.jobs -= 1
        self._thread.bytes -= size_bytes
        self.between_jobs()


class BacklogThread:
    """Runs a job of each backlog in turn, so that a busy recorder does not hold up the others.

    It takes no lock, so a signal handler or a collected generator may add a job at any moment.
    """

    def __init__(self) -> None:
        self.backlogs: dict[Backlog, None] = {}
        self.jobs = 0
        self.bytes = 0
        self._asking: dict[Backlog, None] = {}
        self._stopped = False
        self._bell: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._work, name="sealtrail-backlog", daemon=True).start()

    def ask(self, backlog: Backlog) -> None:
        self._asking[backlog] = None
        if self._bell.empty():
            self._bell.put(None)

    def stop(self) -> None:
        self._stopped = True
        self._bell.put(None)

    def _work(self) -> None:
        next_visit = 0.0
        while not self._stopped:
            if not self._asking:
                with suppress(Empty):
                    self._bell.get(timeout=_VISIT_SECONDS)
            self._take_turns()
            if time.monotonic() >= next_visit:
                next_visit = time.monotonic() + _VISIT_SECONDS
                self._visit()

    def _take_turns(self) -> None:
        for backlog in self._asking.copy():
            del self._asking[backlog]  # first, so that a job which is added from here on asks again
            if backlog.jobs:
                backlog.run_next()
            if backlog.jobs:
                self._asking[backlog] = None

    def _visit(self) -> None:
        for backlog in self.backlogs.copy():
            backlog.between_jobs()
