"""Sends records to one Kafka topic."""

import ctypes
import os
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.kafka_client import ReplaceableClient, kafka_unavailable, producer_config
from sealtrail.settings.sections import KafkaSettings
from sealtrail.writer.sink import Delivery, Record

MAX_QUEUED_RECORDS = 100_000
MAX_QUEUED_KIB = 256 * 1024
_POLL_SECONDS = 0.1
_AWAITED_POLL_SECONDS = 0.01
_FLUSH_SECONDS = 0.002  # a flush waits for other callers' records too
_REPLACE_PAUSE_SECONDS = 1
_STOP_SECONDS = 3
_TIMEOUT_SCAN_SECONDS = 2  # librdkafka looks for expired records once a second
NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
# With these errors the producer is at fault and not the record, so a new producer sends the record again.
_PRODUCER_FAILED = (
    KafkaError._FATAL,
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._INCONSISTENT,
    KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
    KafkaError.UNKNOWN_PRODUCER_ID,
    KafkaError.INVALID_PRODUCER_EPOCH,
)


class KafkaSink:
    def __init__(
        self, kafka: KafkaSettings, topic: str, *, linger_ms: int = 0, retry_seconds: float | None = None
    ) -> None:
        """Leave `linger_ms` at 0 where callers wait for each record: they would wait that long too.

        `retry_seconds` makes it a RecorderSink: it tries each record for that long. Records and reports
        then gather only while nobody waits for one, so lingering delays no caller.
        """
        self.timeout_seconds = kafka.timeout_seconds + _TIMEOUT_SCAN_SECONDS
        self.problem = ""
        self._kafka = kafka
        self._topic = topic
        self._batches_reports = retry_seconds is not None
        self._retry_seconds = max(kafka.timeout_seconds, retry_seconds or 0)
        self._config = {
            "linger.ms": linger_ms,
            "compression.type": "zstd",
            "compression.level": 1,  # higher levels spend most of a lone event's time on setting up
            "socket.nagle.disable": True,
            "queue.buffering.max.messages": MAX_QUEUED_RECORDS,
            "queue.buffering.max.kbytes": MAX_QUEUED_KIB,
            # A missing topic is then reported as that, before its records time out.
            "topic.metadata.propagation.max.ms": int(kafka.timeout_seconds * 1000 / 3),
            "reconnect.backoff.max.ms": 1000,
            **producer_config(kafka),
            **({"message.timeout.ms": int(self._retry_seconds * 1000)} if self._batches_reports else {}),
        }
        self._producer = ReplaceableClient(self._new_producer, self._config, _outlast_polls)
        self._nearly_full_records = int(self._config["queue.buffering.max.messages"]) // 2
        self._nearly_full_bytes = int(self._config["queue.buffering.max.kbytes"]) * 1024 // 2
        self._open: dict[Delivery, tuple[Record, float]] = {}  # each with the time at which it was sent
        self._open_bytes = 0
        self._linger_seconds = float(self._config["linger.ms"]) / 1000
        self._lingers_until = 0.0
        self._closing = False
        self._sending = threading.RLock()  # keeps new records behind those that are sent again
        self._polling = threading.Lock()  # whoever polls takes every report, so one thread polls at a time
        self._awaited: SimpleQueue[Delivery | None] = SimpleQueue()
        self._poller = threading.Thread(target=self._serve, name="sealtrail-deliveries", daemon=True)
        self._poller.start()
        _sinks.add(self)

    @property
    def nearly_full(self) -> bool:
        return len(self._open) >= self._nearly_full_records or self._open_bytes >= self._nearly_full_bytes

    def check(self) -> None:
        """Raise unless the broker answers and has the topic."""
        try:
            topics = self._producer.current.list_topics(
                self._topic, timeout=self._kafka.timeout_seconds
            ).topics
        except KafkaException as error:
            raise self._failure(error.args[0]) from None
        if (problem := topics[self._topic].error) is not None:
            raise self._failure(problem)

    def send(self, record: Record) -> Delivery:
        delivery = Delivery()
        size = record.size
        with self._sending:
            self._open[delivery] = (record, now := time.monotonic())
            self._lingers_until = now + self._linger_seconds
            self._open_bytes += size
            try:
                self._produce(record, delivery)
            except UnavailableError:
                self._forget(delivery)
                raise
        return delivery

    def wait(self, delivery: Delivery) -> None:
        """The caller polls for itself where it can: a hand-over between threads would add to its wait."""
        if not (self._batches_reports and delivery in self._open and self._polling.acquire(blocking=False)):
            self.flush_until(delivery)
            delivery.wait(self.timeout_seconds)
            return
        try:
            deadline = time.monotonic() + self.timeout_seconds
            while delivery in self._open and time.monotonic() < deadline:
                self._poll(_POLL_SECONDS)
        finally:
            self._polling.release()
        delivery.wait(_POLL_SECONDS)  # another thread may be settling it just now

    def flush_until(self, delivery: Delivery) -> None:
        if self._batches_reports:
            self._awaited.put(delivery)

    def close(self) -> None:
        self._closing = True
        self._awaited.put(None)
        self._poller.join(_STOP_SECONDS)

    def _new_producer(self, config: dict[str, Any]) -> Producer:
        try:
            return Producer({**config, "error_cb": self._note_problem})
        except KafkaException as error:
            raise ConfigError(f"[kafka.client] is wrong: {error.args[0].str()}.", fix="Correct it.") from None

    def _produce(self, record: Record, delivery: Delivery) -> None:
        if self._closing:
            raise kafka_unavailable(self._kafka, "taking events", "the connection is being closed")
        try:
            self._producer.current.produce(
                self._topic,
                record.value,
                record.key,
                headers=list(record.headers) or None,
                on_delivery=partial(self._settle, delivery),
            )
        except BufferError:
            raise self._queue_full() from None
        except KafkaException as error:
            if error.args[0].code() != KafkaError._FATAL:
                raise self._failure(error.args[0]) from None
            self._producer.failed = True

    def _serve(self) -> None:
        next_replacement = 0.0
        awaited: Delivery | None = None
        while not self._closing:
            self._between_polls()
            if self._batches_reports and (awaited is None or awaited.done()):
                try:
                    awaited = self._awaited.get(timeout=_POLL_SECONDS)
                except Empty:
                    awaited = None
                if awaited is not None and awaited.done():
                    continue
            # Poll even without the lock: a signal handler may be holding up the thread that has it.
            locked = self._polling.acquire(timeout=_POLL_SECONDS)
            self._poll(
                _POLL_SECONDS if not self._batches_reports else _AWAITED_POLL_SECONDS if awaited else 0
            )
            if locked:
                self._polling.release()
            if self._producer.dead and time.monotonic() >= next_replacement:
                self._replace_producer()
                next_replacement = time.monotonic() + _REPLACE_PAUSE_SECONDS
        self._empty_producer()
        for delivery in list(self._open):
            self._fail(delivery, self._failure("no acknowledgement before closing"))
        if self._polling.acquire(timeout=_REPLACE_PAUSE_SECONDS):  # never released: nobody may poll again
            del self._producer  # it is in a reference cycle, so its threads would run until a collection

    def _between_polls(self) -> None:
        """Work for the sink's own thread, which a subclass may add."""

    def _poll(self, seconds: float) -> None:
        try:
            if seconds and self._batches_reports and self._open and time.monotonic() < self._lingers_until:
                # Somebody waits, and a flush cuts the lingering short.
                self._producer.current.flush(_FLUSH_SECONDS)
            else:
                self._producer.current.poll(seconds)
        except KafkaException as error:  # how the client reports a fatal error
            self._note_problem(error.args[0])
            self._producer.failed = True

    def _empty_producer(self) -> None:
        self._producer.current.purge()
        for _ in range(2):  # a fatal error interrupts it once
            with suppress(KafkaException):
                self._producer.current.flush(1)

    def _replace_producer(self) -> None:
        """The producer had a fatal error, or lost every broker. A new one sends its records, in order."""
        self._empty_producer()
        failed = []
        with self._sending:
            with suppress(ConfigError):  # such as a certificate that is being replaced: try again later
                self._producer.replace()
            for delivery, (record, sent_at) in list(self._open.items()):
                try:
                    if time.monotonic() > sent_at + self._retry_seconds:
                        raise self._failure("the producer keeps failing")
                    self._produce(record, delivery)
                except UnavailableError as error:
                    failed.append((delivery, error))
        for delivery, failure in failed:
            self._fail(delivery, failure)

    def _settle(self, delivery: Delivery, error: KafkaError | None, _: Message) -> None:
        if error is None:
            self.problem = ""
            if self._forget(delivery):
                delivery.set_result(None)
        elif error.code() in _PRODUCER_FAILED:
            self._producer.failed = True
        else:
            self._fail(delivery, self._failure(error))

    def _fail(self, delivery: Delivery, failure: SealtrailError) -> None:
        if self._forget(delivery):
            delivery.set_exception(failure)

    def _forget(self, delivery: Delivery) -> bool:
        if (entry := self._open.pop(delivery, None)) is None:
            return False
        size = entry[0].size  # read first: during a call inside `-=`, another thread could change the total
        self._open_bytes -= size
        return True

    def _note_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.problem = error.str()

    def _queue_full(self) -> UnavailableError:
        return kafka_unavailable(self._kafka, "taking events", "the local queue is full")

    def _failure(self, error: KafkaError | str) -> UnavailableError:
        if not isinstance(error, str) and error.code() in NO_TOPIC:
            return UnavailableError(
                f"Kafka at {self._kafka.bootstrap_servers} has no topic {self._topic}.",
                fix="Create it, or correct kafka.topic_prefix, then try again.",
            )
        cause = "; ".join(filter(None, (error if isinstance(error, str) else error.str(), self.problem)))
        return kafka_unavailable(self._kafka, f"writing to {self._topic}", cause)


def _outlast_polls(producer: Producer) -> None:
    """Keeps an old producer until polls of it have ended, so that no agent's thread hangs in freeing it."""
    time.sleep(2 * _POLL_SECONDS)


_sinks: weakref.WeakSet[KafkaSink] = weakref.WeakSet()


def _abandon_inherited_producers() -> None:
    # Freeing a producer waits for its threads, which a forked child does not have.
    for sink in _sinks:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sink))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_producers)
