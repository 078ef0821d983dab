"""Puts the sightings of all partitions in the order of time, in bounded memory.

A sighting waits until every partition has passed its time. What waits is not stored, since the hits' topic
has it: a restart reads it again, and so does a partition that ran too far ahead and was passed over.
"""

import heapq
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

import msgspec

from sealtrail.rules.processor import Output, Saved, entry_of
from sealtrail.rules.sigma.hits import Batch, Sighting

MAX_WAITING_BYTES = 12 << 20  # as encoded. In memory they take about five times that.


class _Bookmark(NamedTuple):
    offset: int  # of the partition's first batch that is not yet judged in full
    done: int  # how many of that batch's sightings are
    reached_ms: int
    must_reread: bool


@dataclass
class _Backlog:
    next_offset: int = 0
    done: int = 0  # of the first waiting batch, or else of the batch at `next_offset`
    reached_ms: int = 0
    is_passed_over: bool = False
    waiting: deque[tuple[int, int, Batch]] = field(default_factory=deque)  # offset, size and batch
    waiting_bytes: int = 0

    def bookmark(self) -> _Bookmark:
        if not self.waiting:
            return _Bookmark(self.next_offset, self.done, self.reached_ms, self.is_passed_over)
        offset, _, batch = self.waiting[0]
        return _Bookmark(offset, self.done, min(batch.sightings[self.done].time_ms, self.reached_ms), True)

    def take_before(self, time_ms: float) -> Iterator[Iterable[tuple[Batch, Sighting]]]:
        while self.waiting:
            _, size, batch = self.waiting[0]
            end = bisect_left(batch.sightings, time_ms, self.done, key=attrgetter("time_ms"))
            yield zip(repeat(batch), batch.sightings[self.done : end])
            if end < len(batch.sightings):
                self.done = end
                return
            self.waiting.popleft()
            self.done, self.waiting_bytes = 0, self.waiting_bytes - size


def in_order(partitions: Iterable[Iterator[tuple[Batch, Sighting]]]) -> Iterator[tuple[Batch, Sighting]]:
    """Sightings of one millisecond go by their partition's number, and within it by offset."""
    return heapq.merge(*partitions, key=lambda one: (one[1].time_ms, one[0].partition_index))


class Backlogs:
    def __init__(self, numbers: range, output: Output, saved: Saved) -> None:
        self._output = output
        self._share_bytes = MAX_WAITING_BYTES // len(numbers)
        stored = msgspec.convert(entry_of(saved, "bookmarks", []), list[tuple[int, _Bookmark]])
        self._saved = dict(stored)
        self._backlogs = {number: _Backlog(*self._saved.get(number, ())) for number in numbers}

    @property
    def reached_ms(self) -> int:
        return min(backlog.reached_ms for backlog in self._backlogs.values())

    @property
    def has_waiting(self) -> bool:
        return any(backlog.waiting for backlog in self._backlogs.values())

    def wants(self, offset: int, batch: Batch) -> bool:
        backlog = self._backlogs.setdefault(
            batch.partition_index, _Backlog()
        )  # it may be a partition that was just added
        if offset < backlog.next_offset or backlog.is_passed_over:
            return False
        if backlog.waiting_bytes > self._share_bytes and backlog.reached_ms > self.reached_ms:
            backlog.next_offset, backlog.is_passed_over = offset, True
        return not backlog.is_passed_over

    def add(self, offset: int, size: int, batch: Batch) -> None:
        backlog = self._backlogs[batch.partition_index]
        backlog.next_offset = offset + 1
        backlog.reached_ms = (
            batch.reached_ms if batch.went_back else max(backlog.reached_ms, batch.reached_ms)
        )
        if batch.sightings and (backlog.waiting or backlog.done < len(batch.sightings)):
            backlog.waiting.append((offset, size, batch))
            backlog.waiting_bytes += size
        elif not backlog.waiting:
            backlog.done = 0

    def pass_all_to(self, time_ms: int, offset: int) -> None:
        """Learn from the record at this offset that no later batch holds a sighting before this time."""
        for backlog in self._backlogs.values():
            if not backlog.is_passed_over and backlog.next_offset <= offset:
                backlog.reached_ms = max(backlog.reached_ms, time_ms)

    def take_before(self, time_ms: float) -> list[tuple[Batch, Sighting]]:
        """In the order of `in_order`. A sort that keeps equals in their order is quicker here."""
        runs = (run for _, backlog in sorted(self._backlogs.items()) for run in backlog.take_before(time_ms))
        return sorted(chain.from_iterable(runs), key=lambda one: one[1].time_ms)

    def rewind(self) -> int | None:
        """Where to read again, if a partition that was passed over now holds up the others."""
        passed, slowest_ms = (
            [backlog for backlog in self._backlogs.values() if backlog.is_passed_over],
            self.reached_ms,
        )
        if not any(backlog.reached_ms == slowest_ms for backlog in passed):
            return None
        for backlog in passed:
            backlog.is_passed_over = False
        return min(backlog.next_offset for backlog in passed)

    def forget_offsets(self) -> None:
        self._backlogs = {
            number: _Backlog(reached_ms=backlog.reached_ms) for number, backlog in self._backlogs.items()
        }

    def save(self) -> None:
        if (
            bookmarks := {number: backlog.bookmark() for number, backlog in self._backlogs.items()}
        ) != self._saved:
            self._saved, self._output.state["bookmarks"] = bookmarks, list(bookmarks.items())
