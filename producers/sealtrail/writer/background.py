"""A thread that writes events for callers that must not wait: event loops, and any in observe mode."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from sealtrail.events.schema import Event
from sealtrail.writer.prepare import field_shapes
from sealtrail.writer.sink import Delivery
from sealtrail.writer.values import Converter, Json

MAX_QUEUED_EVENTS = 50_000
MAX_QUEUED_BYTES = 128 << 20
_TICK_SECONDS = 0.25
MAX_COPIED_VALUES = 2000  # copying so many takes a few milliseconds
_MAX_COPIED_BYTES = 64 * 1024
_BYTES_PER_VALUE = 64  # a rough cost in memory
_SCALARS = frozenset({int, float, bool, type(None)})


class JobQueue:
    """One recorder's jobs, which run in order and must not raise. `between_jobs` also runs on every tick."""

    def __init__(self, thread: "BackgroundThread", between_jobs: Callable[[], None]) -> None:
        self.jobs: deque[tuple[Callable[[], None], int]] = deque()  # a job leaves only after it has run
        self.between_jobs = between_jobs
        self._thread = thread
        self._stopped = False
        thread.queues[self] = None

    @property
    def nearly_full(self) -> bool:
        """All queues share the limits, but an empty one is never refused for what the others hold."""
        thread = self._thread
        return bool(self.jobs) and (thread.jobs >= MAX_QUEUED_EVENTS or thread.bytes >= MAX_QUEUED_BYTES)

    def add(self, job: Callable[[], None], size_bytes: int = 0) -> None:
        self._thread.jobs += 1
        self._thread.bytes += size_bytes
        self.jobs.append((job, size_bytes))
        self._thread.schedule(self)

    def catch_up(self, seconds: float) -> bool:
        """Wait for the jobs added so far. False if they took longer than `seconds`."""
        if not self.jobs:
            return True
        reached = Delivery()
        self.add(lambda: reached.set_result(None))
        return reached.wait(seconds)

    def stop(self) -> None:
        """The jobs that are left will not run."""
        self._stopped = True
        self._thread.queues.pop(self, None)

    def run_next(self) -> None:
        job, size_bytes = self.jobs[0]
        if not self._stopped:
            job()
        self.jobs.popleft()
        self._thread.jobs -= 1
        self._thread.bytes -= size_bytes
        self.between_jobs()


class BackgroundThread:
    """Runs a job of each queue in turn, so that a busy recorder does not hold up the others.

    It takes no lock, so a signal handler or a collected generator may add a job at any moment.
    """

    def __init__(self) -> None:
        self.queues: dict[JobQueue, None] = {}
        self.jobs = 0
        self.bytes = 0
        self._ready: dict[JobQueue, None] = {}
        self._stopped = False
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._work, name="sealtrail-background", daemon=True).start()

    def schedule(self, queue: JobQueue) -> None:
        self._ready[queue] = None
        if self._wakeup.empty():
            self._wakeup.put(None)

    def stop(self) -> None:
        self._stopped = True
        self._wakeup.put(None)

    def _work(self) -> None:
        next_tick = 0.0
        while not self._stopped:
            if not self._ready:
                with suppress(Empty):
                    self._wakeup.get(timeout=_TICK_SECONDS)
            self._take_turns()
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS
                self._tick()

    def _take_turns(self) -> None:
        for queue in self._ready.copy():
            del self._ready[queue]  # first, so that a job added meanwhile schedules its queue again
            if queue.jobs:
                queue.run_next()
            if queue.jobs:
                self._ready[queue] = None

    def _tick(self) -> None:
        for queue in self.queues.copy():
            queue.between_jobs()


class _TooLarge(BaseException):  # not an Exception, which Converter would catch as the value's own
    pass


class _Copier(Converter):
    def __init__(self) -> None:
        super().__init__()
        self.values = 0
        self.size = 0

    def convert(self, value: object) -> Json:
        self.values += 1
        if self.values > MAX_COPIED_VALUES:
            raise _TooLarge
        if type(value) is str or type(value) is bytes or type(value) is bytearray:
            self.size += len(value)
            if len(value) > _MAX_COPIED_BYTES:  # slow to convert, so left to the background thread
                return bytes(value) if isinstance(value, bytearray) else value
        return super().convert(value)


def snapshot(event: Event) -> int:
    """Replace the event's values by copies, which the agent cannot change. Return its rough size."""
    shapes = field_shapes(event["kind"])
    size = 0
    for name, value in event.items():
        if type(value) is str:
            size += len(value)
        elif type(value) not in _SCALARS and shapes.get(name) in ("json", "text", "list"):
            copier = _Copier()
            try:
                plain = copier.convert(value)
                # If part was unreadable, keep the original, so that `prepare` sees that and marks the event.
                event[name] = plain if copier.complete else _outermost(value)
            except _TooLarge:
                event[name] = _outermost(value)
            size += copier.size + _BYTES_PER_VALUE * copier.values
    return size


def _outermost(value: Any) -> Any:
    return copy.copy(value) if type(value) in (dict, list, set) else value
