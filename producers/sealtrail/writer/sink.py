"""Where encoded events go."""

from typing import NamedTuple, Protocol

from sealtrail.writer.delivery import Delivery


class Record(NamedTuple):
    key: bytes
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()


class Sink(Protocol):
    """Belongs to the process that made it."""

    @property
    def timeout_seconds(self) -> float:
        """Every delivery is settled within this time."""

    def send(self, record: Record) -> Delivery:
        """Never waits, and keeps the order of each key's records. Raises UnavailableError if it is full."""

    def close(self) -> None:
        """Fail the deliveries that are still open, and release everything."""


class RecorderSink(Sink, Protocol):
    """What a recorder needs besides. It keeps trying for longer than `timeout_seconds`."""

    @property
    def crowded(self) -> bool:
        """Nearly full. The room that is left is for the ends of what has begun."""

    @property
    def problem(self) -> str:
        """Why deliveries are held up, if that is known."""

    def wait(self, delivery: Delivery) -> None:
        """Return once the delivery is settled, or after `timeout_seconds`."""

    def hurry(self, delivery: Delivery) -> None:
        """Report on deliveries without delay until this one is settled."""
