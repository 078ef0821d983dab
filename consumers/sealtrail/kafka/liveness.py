"""Notices a Kafka client that is left with no broker, and gets rid of it.

A cluster whose brokers are all fenced for a moment answers that it has none. librdkafka then drops those that
it knew, and may neither return to the bootstrap servers nor finish closing. Only its statistics show that.
"""

import threading
from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message

REPORT_MS = 3000
STRANDED_REPORTS = 3  # in a row
CLOSE_SECONDS = 10
_UNCONNECTED = ("INIT", "DOWN", "TRY_CONNECT")


class WatchedConsumer(Consumer):
    """Replace it once it is `stranded`. From then on `consume` raises."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._lookout = _Lookout()
        super().__init__({**config, "statistics.interval.ms": REPORT_MS, "stats_cb": self._lookout.hear})

    @property
    def stranded(self) -> bool:
        return self._lookout.reports_without_broker >= STRANDED_REPORTS

    def consume(self, num_messages: int = 1, timeout: float = -1) -> list[Message]:
        if self.stranded:
            raise KafkaException(KafkaError(KafkaError._ALL_BROKERS_DOWN, "its client has lost every broker"))
        return super().consume(num_messages, timeout)

    def close(self) -> None:
        discard(super().close, 1 if self.stranded else CLOSE_SECONDS)


def discard(close: Callable[[], object], patience_seconds: float = 1) -> None:
    closer = threading.Thread(target=close, name="sealtrail-discard", daemon=True)
    closer.start()
    closer.join(patience_seconds)


class _Broker(msgspec.Struct):
    source: str
    state: str


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class _Lookout:
    """Apart from its consumer, which would otherwise refer to itself and outlive its last use."""

    reports_without_broker = 0

    def hear(self, report: str) -> None:
        # In a plain outage the client lists its bootstrap servers again, and keeps trying them.
        brokers = msgspec.json.decode(report, type=_Statistics).brokers.values()
        reachable = any(one.source == "configured" or one.state not in _UNCONNECTED for one in brokers)
        self.reports_without_broker = 0 if reachable else self.reports_without_broker + 1
