"""The one way in. Recorder, ingest and the control topic all write through an EventWriter."""

import logging
import threading
import uuid
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.codec import encode
from sealtrail.events.schema import Event
from sealtrail.privacy import Redactor
from sealtrail.recorder.preparing import prepare
from sealtrail.recorder.sink import Delivery, Record, Sink

MAX_OPEN_STREAMS = 20_000  # past it the longest idle stream is closed, and its agent gets a new one
_LAST_TRY_SECONDS = 2  # how long closing waits on a sink that has just failed

log = logging.getLogger("sealtrail.recorder")


@dataclass
class _Stream:
    agent_id: str
    captured: str
    stream_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    next_seq: int = 0
    dropped: int = 0


class EventWriter:
    """Prepares, numbers, encodes and sends events. Safe across threads; it owns its sink."""

    def __init__(
        self,
        sink: Sink,
        *,
        redactor: Redactor | None = None,
        numbered: bool = True,
        report_losses: bool = True,
    ) -> None:
        """Turn `report_losses` off if you watch every delivery yourself; otherwise losses are logged.

        Pass `open_redactor(settings)`. Without a redactor, secrets and personal data are masked.
        """
        self.timeout_seconds = sink.timeout_seconds
        self.dropped = 0
        self._sink = sink
        self._redactor = redactor
        self._numbered = numbered
        self._report_losses = report_losses
        # Re-entrant, as a signal handler or a collected generator may record while this thread holds it.
        self._lock = threading.RLock()
        self._streams: OrderedDict[str, _Stream] = OrderedDict()
        self._unsettled: dict[Delivery, _Stream] = {}
        self._failing = False
        self._closed = False

    def write(self, raw: Mapping[str, Any]) -> Delivery:
        """Send an event: `kind` and its schema's fields, with any Python values. Never waits for the sink.

        Raises FormatError for a wrong field, and UnavailableError if the sink is full.
        """
        event = prepare(raw, self._redactor)
        with self._lock:  # held from numbering to sending, so that numbers arrive in order
            if self._closed:
                raise ConfigError("This recorder is closed. Make a new one.")
            agent_id = event["agent_id"]
            stream = self._streams.get(agent_id) or _Stream(agent_id, event.get("captured", "live"))
            try:
                return self._send(event, stream)
            finally:
                if stream.next_seq:
                    self._keep_open(stream)

    def confirm(self, delivery: Delivery) -> None:
        """Wait until the event is safe, or raise UnavailableError."""
        try:
            delivery.result(self.timeout_seconds)
        except TimeoutError:
            raise self.timed_out() from None

    def timed_out(self) -> UnavailableError:
        return UnavailableError(
            f"Kafka gave no acknowledgement within {self.timeout_seconds:g} s. Check that the broker is up."
        )

    def flush(self) -> None:
        """Wait until everything written so far is delivered or counted in `dropped`."""
        self._wait(self.timeout_seconds)

    def close(self) -> None:
        """End every stream with a stream_close, in bounded time."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        try:
            self.flush()  # first, so that each stream_close has its final count
            with self._lock:
                for stream in self._streams.values():
                    self._end(stream)
            self._wait(_LAST_TRY_SECONDS if self._failing else self.timeout_seconds)
        finally:
            self._sink.close()
        if self.dropped and self._report_losses:
            log.error("sealtrail: events that Kafka did not acknowledge: %d.", self.dropped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, event: Event, stream: _Stream) -> Delivery:
        if self._numbered:
            event.update(stream_id=stream.stream_id, stream_seq=stream.next_seq)
        record = Record(key=stream.agent_id.encode(), value=encode(event))
        if self._numbered:
            stream.next_seq += 1  # only now: a malformed event leaves no hole, and an undelivered one does
        try:
            delivery = self._sink.send(record)
        except UnavailableError as error:
            self._count_dropped(stream, error)
            raise
        self._unsettled[delivery] = stream
        delivery.add_done_callback(self._settle)
        return delivery

    def _keep_open(self, stream: _Stream) -> None:
        self._streams[stream.agent_id] = stream
        self._streams.move_to_end(stream.agent_id)
        if len(self._streams) > MAX_OPEN_STREAMS:
            self._end(self._streams.popitem(last=False)[1])

    def _end(self, stream: _Stream) -> None:
        fields = {"agent_id": stream.agent_id, "captured": stream.captured, "dropped": stream.dropped}
        with suppress(UnavailableError):  # counted already
            self._send(prepare({"kind": "stream_close", **fields}), stream)

    def _wait(self, seconds: float) -> None:
        with self._lock:
            deliveries = list(self._unsettled)
        for delivery in wait(deliveries, seconds).done:
            self._settle(delivery)  # a future wakes its waiters before it runs its callbacks

    def _settle(self, delivery: Delivery) -> None:
        with self._lock:
            if (stream := self._unsettled.pop(delivery, None)) is None:
                return
            if error := delivery.exception():
                self._count_dropped(stream, error)
            else:
                self._failing = False

    def _count_dropped(self, stream: _Stream, error: BaseException) -> None:
        stream.dropped += 1
        self.dropped += 1
        if self._report_losses and not self._failing:  # once an outage, not once an event
            log.warning("sealtrail: events are not being recorded. %s", error)
        self._failing = True
