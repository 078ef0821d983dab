"""Lets the rules read events that a producer framed for a Schema Registry."""

from collections.abc import Callable

from sealtrail.base.partition import Partition
from sealtrail.events.confluent import names_id, reframe
from sealtrail.kafka import Registry
from sealtrail.kafka.registry import NoAnswerError
from sealtrail.rules.processor import Record

NOTICE_MS = 600_000  # while the registry is away, a partition gets one alert for each such span


class Reframer:
    """Converts events from Schema Registry's framing to sealtrail's own, which is all that the rules read.

    `on_unjudged` gets a partition, an identity and a message when the registry stays away too long.
    """

    def __init__(
        self, registry: Registry, rule: str, on_unjudged: Callable[[Partition, str, str], None]
    ) -> None:
        self.waiting_for: NoAnswerError | None = None
        self._registry, self._rule, self._on_unjudged = registry, rule, on_unjudged
        self._noticed: dict[Partition, int] = {}

    def reframe(self, partition: Partition, records: list[Record], read_at: float) -> list[Record]:
        """The records up to the first whose schema has to be waited for."""
        ready: list[Record] = []
        self.waiting_for = None
        try:
            for offset, time_ms, sent, headers, _ in records:
                value = self._value(sent, partition, offset, time_ms, read_at) if names_id(sent) else sent
                ready.append((offset, time_ms, value, headers, sent))
        except NoAnswerError as error:
            self.waiting_for = error
        return ready

    def _value(self, value: bytes, partition: Partition, offset: int, time_ms: int, read_at: float) -> bytes:
        try:
            schema = self._registry.schema_of_record(value, time_ms, read_at)
            return reframe(value, schema) if schema else value
        except NoAnswerError as error:
            if not error.overdue:
                raise
            if self._noticed.get(partition) != time_ms // NOTICE_MS:
                self._report(partition, offset, time_ms, error)
                self._noticed[partition] = time_ms // NOTICE_MS
            return value

    def _report(self, partition: Partition, offset: int, time_ms: int, error: NoAnswerError) -> None:
        message = (
            f"{error} From offset {offset} of {partition.topic}, partition {partition.number}, the "
            f"{self._rule} rule passes over the records that need it. Replay them once they are sealed."
        )
        identity = f"registry/{partition.number}/{time_ms // NOTICE_MS}"
        self._on_unjudged(partition, identity, message)
