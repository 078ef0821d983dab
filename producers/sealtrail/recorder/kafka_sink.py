"""Sends records to one Kafka topic."""

import ctypes
import os
import threading
import weakref
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.recorder.sink import Delivery, Record, new_delivery
from sealtrail.settings.kafka import kafka_unavailable, producer_config
from sealtrail.settings.sections import KafkaSettings

MAX_QUEUED_RECORDS = 100_000
MAX_QUEUED_KIB = 256 * 1024
_POLL_SECONDS = 0.1
_TIMEOUT_SCAN_SECONDS = 2  # librdkafka looks for expired records once a second
_NO_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class KafkaSink:
    def __init__(self, kafka: KafkaSettings, topic: str, *, linger_ms: int = 0) -> None:
        """Leave `linger_ms` at 0 where callers wait for each record: they would wait that long too."""
        self.timeout_seconds = kafka.timeout_seconds + _TIMEOUT_SCAN_SECONDS
        self._kafka = kafka
        self._topic = topic
        self._connection_problem = ""
        tuning = {
            "linger.ms": linger_ms,
            "socket.nagle.disable": True,
            "queue.buffering.max.messages": MAX_QUEUED_RECORDS,
            "queue.buffering.max.kbytes": MAX_QUEUED_KIB,
            # A missing topic is then reported as that, before its records time out.
            "topic.metadata.propagation.max.ms": int(kafka.timeout_seconds * 1000 / 3),
            "reconnect.backoff.max.ms": 1000,
        }
        try:
            self._producer = Producer({**tuning, **producer_config(kafka), "error_cb": self._note_problem})
        except KafkaException as error:
            raise ConfigError(f"[kafka.client] is wrong: {error.args[0].str()}. Correct it.") from None
        self._closing = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="sealtrail-deliveries", daemon=True)
        self._poller.start()
        _sinks.add(self)

    def check(self) -> None:
        """Raise unless the broker answers and has the topic."""
        try:
            topics = self._producer.list_topics(self._topic, timeout=self._kafka.timeout_seconds).topics
        except KafkaException as error:
            raise self._failure(error.args[0]) from None
        if (problem := topics[self._topic].error) is not None:
            raise self._failure(problem)

    def send(self, record: Record) -> Delivery:
        delivery = new_delivery()
        try:
            self._producer.produce(
                self._topic,
                record.value,
                record.key,
                headers=list(record.headers),
                on_delivery=partial(self._settle, delivery),
            )
        except BufferError:
            raise kafka_unavailable(self._kafka, "taking events", "the local queue is full") from None
        except KafkaException as error:
            raise self._failure(error.args[0]) from None
        return delivery

    def close(self) -> None:
        self._closing.set()
        self._poller.join()
        self._producer.purge()
        self._producer.flush(1)  # reports the purged records
        del self._producer  # its error_cb refers back here, so it would keep its threads until a collection

    def _poll(self) -> None:
        while not self._closing.is_set():
            self._producer.poll(_POLL_SECONDS)

    def _settle(self, delivery: Delivery, error: KafkaError | None, _: Message) -> None:
        if error is None:
            self._connection_problem = ""
            delivery.set_result(None)
        else:
            delivery.set_exception(self._failure(error))

    def _note_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._connection_problem = error.str()

    def _failure(self, error: KafkaError) -> UnavailableError:
        if error.code() in _NO_TOPIC:
            return UnavailableError(
                f"Kafka at {self._kafka.bootstrap_servers} has no topic {self._topic}. Create it, or correct "
                "kafka.topic_prefix, then try again."
            )
        cause = "; ".join(filter(None, (error.str(), self._connection_problem)))
        return kafka_unavailable(self._kafka, f"writing to {self._topic}", cause)


_sinks: weakref.WeakSet[KafkaSink] = weakref.WeakSet()


def _abandon_inherited_producers() -> None:
    # Freeing a producer waits for its threads, which a forked child does not have.
    for sink in _sinks:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sink))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_producers)
