"""Decides for one recorder, in one process, which events are waited for, deferred, refused or dropped."""

import errno
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.marks import EVENTS_DROPPED
from sealtrail.events.schema import Event
from sealtrail.writer.background import JobQueue, snapshot
from sealtrail.writer.connection import Connection
from sealtrail.writer.event_writer import LAST_TRY_SECONDS, EventWriter
from sealtrail.writer.failures import TOO_MANY_FILES, cause_of, report_unrecorded
from sealtrail.writer.sink import Delivery, RecorderSink

_REPORT_PAUSE_SECONDS = 1
_ABANDONED_SECONDS = 0.25  # time for a generator that is collected with its recorder to record its outcome
_OBSERVER_EXIT_SECONDS = 1  # how long observe mode delays an exit while Kafka is known to be down


class Dispatcher:
    """Writes an event at once, or defers it to the background thread if its caller must not be held up."""

    def __init__(
        self,
        agent_id: str,
        sink: RecorderSink,
        writer: EventWriter,
        *,
        observes: bool = False,
        connection: Connection | None = None,
    ) -> None:
        """Without a connection, each event is written by its caller's thread."""
        self.observes = observes
        self.closed = False
        self._agent_id = agent_id
        self._sink = sink
        self._writer = writer
        self._connection = connection
        self._leave_lock = threading.RLock()
        self._abandoned_at: float | None = None
        self._deferred: set[int] = set()  # the id() of each event that waits in the queue
        self._gave_up = False  # true once closing has counted the deferred events as dropped
        self._dropped_recorded = 0
        self._dropped_raised = 0
        self._next_report = 0.0
        self._report: Delivery | None = None
        self._queue = JobQueue(connection.background, self._between_jobs) if connection else None

    def write(self, event: Event, *, ends: bool = False) -> bool:
        """Write without waiting for the sink. Return False if observe mode dropped the event.

        Set `ends` for the end of a call or session that has begun: it is taken even if the queue is nearly
        full.
        """
        if not self._admit(ends=ends):
            return False
        if self._queue and (self.observes or self._queue.jobs or _on_event_loop()):
            self._defer(self._queue, event, None, snapshot(event))
        else:
            self._writer.write(event)
        return True

    def write_awaited(self, event: Event, *, by_this_thread: bool) -> Delivery:
        """Write an event that its caller waits for: in `wait` if `by_this_thread`, else on an event loop."""
        self._admit(ends=False)
        if not self._queue or (by_this_thread and not self._queue.jobs):
            return self._writer.write(event)
        delivery = Delivery()
        self._defer(self._queue, event, delivery, 0)
        return delivery

    def wait(self, delivery: Delivery) -> None:
        """Raises TimeoutError if the event is still on its way."""
        self._sink.wait(delivery)
        delivery.result()

    @property
    def timeout_seconds(self) -> float:
        return self._sink.timeout_seconds

    def timed_out(self) -> UnavailableError:
        return UnavailableError(f"It was not acknowledged within {self.timeout_seconds:g} s. {self._advice}")

    def flush(self) -> None:
        deadline = time.monotonic() + self.timeout_seconds
        with self._flushing():
            caught_up = not self._queue or self._queue.catch_up(self.timeout_seconds)
            late = self._writer.flush(_until(deadline)) + (0 if caught_up else len(self._deferred))
        dropped = self._writer.dropped
        lost, self._dropped_raised = dropped - self._dropped_raised, dropped
        if lost or late:
            raise UnavailableError(f"Events dropped: {lost}; not acknowledged yet: {late}. {self._advice}")

    def close(self, seconds: float | None = None) -> None:
        Dispatcher.close_all([self], seconds)

    @staticmethod
    def close_all(dispatchers: Sequence["Dispatcher"], seconds: float | None = None) -> None:
        """Close them together, step by step, so that closing many takes no longer than closing one."""
        limits = {one: one._close_seconds(seconds) for one in dispatchers if not one.closed}
        started = time.monotonic()
        try:
            with ExitStack() as flushing:
                for dispatcher in limits:
                    dispatcher.closed = True
                    flushing.enter_context(dispatcher._flushing())
                # 1. Write what the queue holds. Half of the time is kept for delivering it.
                for dispatcher, limit in limits.items():
                    dispatcher._drain_queue(_until(started + limit / 2))
                # 2. Wait for the deliveries, so that each stream_close has its final count.
                late = {one for one, limit in limits.items() if one._writer.flush(_until(started + limit))}
                # 3. End the streams, and wait again: only briefly for a sink that has just failed.
                for dispatcher in limits:
                    dispatcher._writer.end()
                ended = time.monotonic()
                for dispatcher, limit in limits.items():
                    is_failing = dispatcher in late or dispatcher._writer.failing
                    last_try = min(LAST_TRY_SECONDS, limit) if is_failing else limit
                    dispatcher._writer.flush(_until(ended + last_try))
        finally:
            # 4. Give Kafka the time that is left to take what is spooled.
            for dispatcher, limit in limits.items():
                dispatcher._leave(_until(started + limit))

    def abandon(self) -> None:
        """For the garbage collector: ask the background thread to close this once its events are settled."""
        self._abandoned_at = time.monotonic()

    @property
    def _advice(self) -> str:
        if os.strerror(errno.EMFILE) in self._sink.problem:
            return TOO_MANY_FILES
        cause = f"Last error: {self._sink.problem}. " if self._sink.problem else ""
        return f"{cause}Check that Kafka is up and that kafka.bootstrap_servers is right."

    def _admit(self, *, ends: bool) -> bool:
        if self.closed:
            if not self.observes:
                raise ConfigError("This recorder is closed.", fix="Make a new one.")
            self._writer.skip("This recorder is closed. Make a new one.")
            return False
        if ends or not (self._sink.nearly_full or (self._queue and self._queue.nearly_full)):
            return True
        full = f"The local queue or spool is full. {self._advice}"
        if not self.observes:
            raise UnavailableError(full)
        self._writer.skip(full)
        return False

    def _defer(self, queue: JobQueue, event: Event, delivery: Delivery | None, size_bytes: int) -> None:
        event.setdefault("timestamp", time.time_ns())
        self._deferred.add(id(event))
        queue.add(partial(self._write_deferred, event, delivery), size_bytes)

    def _write_deferred(self, event: Event, awaited: Delivery | None) -> None:
        try:
            delivery = self._writer.write(event)
        except Exception as error:
            if awaited:
                awaited.set_exception(error)
            # The writer has counted an UnavailableError as a drop, and closing has counted all that was left.
            elif not isinstance(error, UnavailableError) and not self._gave_up:
                self._writer.skip(f"A {event['kind']} event was refused: {cause_of(error)}")
        else:
            if awaited:
                delivery.pass_on(awaited)
                self._sink.flush_until(delivery)
        finally:
            self._deferred.discard(id(event))

    def _between_jobs(self) -> None:
        if self.closed:
            return
        if not self._writer.ended:
            self._report_when_due()
        if self._abandoned_at is not None and time.monotonic() > self._abandoned_at + _ABANDONED_SECONDS:
            self._close_without_waiting()

    def _close_without_waiting(self) -> None:
        """Take the next step of closing if the last has settled. The shared thread must never wait here."""
        if self._deferred or self._writer.flush(0):
            return
        if not self._writer.ended:
            self._report_dropped()
            self._writer.end()
        elif self._connection and self._connection.can_be_left:
            self._leave(LAST_TRY_SECONDS if self._connection.is_last else 0)
            self.closed = True

    def _close_seconds(self, seconds: float | None) -> float:
        seconds = self.timeout_seconds if seconds is None else seconds
        return min(seconds, _OBSERVER_EXIT_SECONDS) if self.observes and self._sink.problem else seconds

    def _drain_queue(self, seconds: float) -> None:
        if self._queue:
            self._queue.catch_up(seconds)
            self._queue.stop()
        self._gave_up = True
        for _ in range(len(self._deferred)):
            self._writer.skip("The recorder was closed before they were written.")
        if not self._writer.ended:
            self._report_dropped()

    def _leave(self, seconds: float) -> None:
        with self._leave_lock:  # an exiting process waits here if the background thread is leaving
            connection, self._connection = self._connection, None
            if connection and self._queue:
                self._queue.stop()
                connection.leave(seconds)
                self._writer.log_losses()

    def _report_when_due(self) -> None:
        if self._writer.dropped == self._dropped_recorded:
            return
        # A lost report is itself a dropped event. So that reports do not feed on each other, send another
        # only once something has got through.
        retry = self._report is not None and (not self._report.done() or self._report.exception() is not None)
        if retry and self._writer.failing:
            return
        if time.monotonic() >= self._next_report and not self._sink.nearly_full:
            self._next_report = time.monotonic() + _REPORT_PAUSE_SECONDS
            self._report_dropped()

    def _report_dropped(self) -> None:
        if (dropped := self._writer.dropped) == self._dropped_recorded:
            return
        self._dropped_recorded = dropped
        report = {
            "kind": "error",
            "agent_id": self._agent_id,
            "error_type": EVENTS_DROPPED,
            "severity": "error",
            "message": f"Events dropped from this stream so far: {dropped}.",
            "attributes": {"dropped": dropped},
        }
        try:
            self._report = self._writer.write(report)
        except Exception as error:
            report_unrecorded("the count of dropped events", error)

    @contextmanager
    def _flushing(self) -> Iterator[None]:
        self._sink.flush_until(until := Delivery())
        try:
            yield
        finally:
            until.set_result(None)


def _on_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")  # slow to import, and loaded wherever a loop runs
    running_loop = getattr(asyncio, "_get_running_loop", None)
    return running_loop is not None and running_loop() is not None


def _until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
