"""Notices that a Kafka client is dead, and replaces it.

A cluster whose brokers are all fenced for a moment answers that it has no brokers. librdkafka then forgets
those that it knew, and may neither return to the bootstrap servers nor finish closing. It reports no error:
only its statistics show that this has happened.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from sealtrail.base.backoff import call_with_deadline

STATISTICS_MS = 3000
REPORTS_UNTIL_DEAD = 3  # statistics reports in a row that show no broker
CLOSE_SECONDS = 10
CLOSE_DEAD_SECONDS = 1
RETRY_SECONDS = 1
_UNCONNECTED = ("INIT", "DOWN", "TRY_CONNECT")

C = TypeVar("C")
log = logging.getLogger(__name__)


class _Broker(msgspec.Struct):
    source: str
    state: str


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class BrokerWatch:
    """Reads one client's statistics. It does not refer to the client, which would keep that alive."""

    reports_without_broker = 0

    def read_statistics(self, report: str) -> None:
        # In a plain outage the client lists its bootstrap ("configured") servers again, and tries them.
        brokers = msgspec.json.decode(report, type=_Statistics).brokers.values()
        reachable = any(one.source == "configured" or one.state not in _UNCONNECTED for one in brokers)
        self.reports_without_broker = 0 if reachable else self.reports_without_broker + 1


class ReplaceableClient(Generic[C]):
    """Holds a consumer, producer or admin client as `current`. `make` builds one from a configuration.

    The client is dead once its owner sets `failed`, or once its statistics show that it has lost every
    broker. Pass `watched=False` for a client that is not polled: its statistics would pile up unread.
    """

    current: C
    watch: BrokerWatch
    failed: bool
    _warned: bool

    def __init__(
        self,
        make: Callable[[dict[str, Any]], C],
        config: Mapping[str, Any],
        close: Callable[[C], object] = lambda _: None,
        *,
        watched: bool = True,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._make, self._config, self._close = make, config, close
        self._watched, self._retry_seconds = watched, retry_seconds
        self._connect()
        self._tried_at = time.monotonic()

    @property
    def dead(self) -> bool:
        return self.failed or self.watch.reports_without_broker >= REPORTS_UNTIL_DEAD

    def replace(self) -> None:
        """Make a new client, and only then close the old one. If making it raises, the old one stays."""
        old = [self.current]
        self._connect()
        self._discard(old, CLOSE_DEAD_SECONDS)

    def replace_if_dead(self) -> bool:
        """Return whether `current` is a new client. It never raises, and tries once in `retry_seconds`."""
        if not self.dead or time.monotonic() - self._tried_at < self._retry_seconds:
            return False
        self._tried_at = time.monotonic()
        try:
            self.replace()
        except Exception:  # whatever the client's class raises; its text may quote a secret setting
            if not self._warned:
                log.warning("Cannot make a new Kafka client. Check the files that [kafka.client] names.")
            self._warned = True
            return False
        return True

    def close(self) -> None:
        self._discard([self.current], CLOSE_DEAD_SECONDS if self.dead else CLOSE_SECONDS)

    def _connect(self) -> None:
        watch = BrokerWatch()
        statistics = {"statistics.interval.ms": STATISTICS_MS, "stats_cb": watch.read_statistics}
        self.current = self._make({**self._config, **(statistics if self._watched else {})})
        self.watch, self.failed, self._warned = watch, False, False

    def _discard(self, holder: list[C], seconds: float) -> None:
        """Closing or freeing a client can hang, so another thread takes it out of `holder` and does both."""

        def close_and_free() -> None:
            self._close(holder.pop())

        with suppress(Exception):
            call_with_deadline(close_and_free, seconds)
