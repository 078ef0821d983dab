"""Feeds a rule where some producers use a Schema Registry."""

import time
from collections import deque
from collections.abc import Mapping
from typing import cast

from confluent_kafka import Consumer, Message

from sealtrail.chain.names import Partition
from sealtrail.detectors.cluster import BATCH_RECORDS, POLL_SECONDS, Cluster, place_after
from sealtrail.detectors.store import Task
from sealtrail.detectors.unjudged import report_unjudged
from sealtrail.events.registered import reframe
from sealtrail.events.signing import Headers
from sealtrail.registry import NoAnswerError, Registry

NOTICE_MS = 600_000  # a partition gets one alert for each such span of skipped records


class Reframer:
    """A record whose schema is not to be had yet is held, with all that were read after it."""

    def __init__(self, registry: Registry, cluster: Cluster, rule: str) -> None:
        self.waiting_for: NoAnswerError | None = None
        self._registry, self._cluster, self._rule = registry, cluster, rule
        self._held: deque[Message] = deque()
        self._read_at = 0.0
        self._noticed: dict[Partition, int] = {}

    def feed(self, reader: Consumer, tasks: Mapping[Partition, Task]) -> int:
        """Feed the stages up to one batch, and return how many events that was."""
        if self._held:
            time.sleep(POLL_SECONDS)
        else:
            self._held = deque(reader.consume(BATCH_RECORDS, POLL_SECONDS))
            self._read_at = time.monotonic()
        held, records, self.waiting_for = self._held, 0, None
        while held:
            partition, position = place_after(message := held[0])
            task = tasks[partition]
            if not message.error():
                time_ms, value = message.timestamp()[1], message.value()
                headers = cast(Headers, message.headers())
                if value and not value[0]:
                    try:
                        ours = self._reframed(value, partition, position - 1, time_ms)
                    except NoAnswerError as error:
                        self.waiting_for = error
                        break
                    task.stage.feed_reframed(position - 1, time_ms, ours, headers, value)
                else:
                    task.stage.feed_record(position - 1, time_ms, value, headers)
                records += 1
            task.position = position
            held.popleft()
        return records

    def _reframed(self, value: bytes, partition: Partition, offset: int, time_ms: int) -> bytes:
        try:
            schema = self._registry.schema_of_record(value, time_ms, self._read_at)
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
        report_unjudged(self._cluster, self._rule, partition, identity, message)
