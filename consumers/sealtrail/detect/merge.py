"""Keeps the partitions that one processor reads in step, by their records' broker times.

After a pause, one partition may be read hours ahead of another. A processor that saw only the first would
take the agents of the second for silent. So records wait here until the others have come about as far.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from sealtrail.base.partition import Partition
from sealtrail.kafka import Reader
from sealtrail.rules.processor import Record

# How far a partition may be ahead. An idle partition's time trails by less, so live records never wait.
LEAD_MS = 5000
MAX_WAITING_BATCHES = 8  # past this, a partition is not fetched until they are fed

Batch = tuple[Partition, list[Record], int]  # and the offset at which the reader stands after them


class Merge:
    """Each of `groups` is the partitions of one processor. Other batches pass straight through."""

    def __init__(self, groups: Iterable[Sequence[Partition]], reader: Reader) -> None:
        self._reader = reader
        self._others = {p: [other for other in group if other != p] for group in groups for p in group}
        self._waiting: dict[Partition, deque[Batch]] = {partition: deque() for partition in self._others}
        self._reached_ms = dict.fromkeys(self._others, 0)  # no unfed record of the partition is earlier
        self._now_ms = math.inf
        self._stopped_at: dict[Partition, int] = {}

    def partners_of(self, partition: Partition) -> list[Partition]:
        return self._others.get(partition, [])

    def note_time(self, time_ms: int, idle: Iterable[Partition]) -> None:
        """Learn the broker's time, before which the `idle` partitions have no unfed record."""
        self._now_ms = time_ms
        self._reached_ms.update((partition, time_ms) for partition in idle if partition in self._others)

    def take(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield what can be fed now, of these batches and those that wait."""
        for batch in batches:
            if batch[0] in self._waiting:
                self._waiting[batch[0]].append(batch)
            else:
                yield batch
        while ready := list(filter(None, map(self._next_of, self._waiting))):
            yield from ready
        for partition, waiting in self._waiting.items():
            if len(waiting) > MAX_WAITING_BATCHES and partition not in self._stopped_at:
                self._stopped_at[partition] = waiting[-1][2]
                self._reader.stop(partition)
            elif not waiting and partition in self._stopped_at:
                self._reader.start(partition, self._stopped_at.pop(partition))

    def _next_of(self, partition: Partition) -> Batch | None:
        if not (waiting := self._waiting[partition]):
            return None
        _, records, position = waiting[0]
        limit_ms: float = min(map(self._time_of, self._others[partition])) + LEAD_MS
        if limit_ms >= self._now_ms:  # the others are up to date, so only a wrong clock can be ahead
            limit_ms = math.inf
        count = next((index for index, record in enumerate(records) if record[1] > limit_ms), len(records))
        if count:
            self._reached_ms[partition] = records[count - 1][1]
        if count == len(records):
            return waiting.popleft()
        if not count:
            return None
        waiting[0] = (partition, records[count:], position)
        return partition, records[:count], records[count][0]

    def _time_of(self, partition: Partition) -> int:
        waiting = self._waiting[partition]
        return waiting[0][1][0][1] if waiting and waiting[0][1] else self._reached_ms[partition]
