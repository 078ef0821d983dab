"""Keeps the standing stops on disk, for a process on this host that starts while Kafka is away.

The file can only add stops, and only until Kafka answers. It never holds a policy, which could allow more.
"""

import hashlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from platformdirs import user_state_path

from sealtrail.base.files import write_atomically
from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import SessionStop, Stop
from sealtrail.settings.sections import KafkaSettings

_Stops = list[tuple[Stop | SessionStop, int]]  # each with the broker's time


class KnownStops:
    """A disk that fails costs only this fallback, so it raises nothing."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._deployment = f"{kafka.bootstrap_servers} {kafka.topic_prefix}"

    def add_to(self, book: OrderBook) -> None:
        with suppress(OSError, RuntimeError, ValueError):
            for order, time_ms in msgspec.json.decode(self._path.read_bytes(), type=_Stops):
                book.apply(order, time_ms)

    def save(self, book: OrderBook) -> None:
        stops: _Stops = [(entry.order, entry.since_ms) for entry in book.entries.values()]
        with suppress(OSError, RuntimeError):
            path, content = self._path, msgspec.json.encode(stops)
            if not stops:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content, 0o600)

    @cached_property
    def _path(self) -> Path:
        name = hashlib.sha256(self._deployment.encode()).hexdigest()[:32]
        return user_state_path("sealtrail").absolute() / "stops" / f"{name}.json"
