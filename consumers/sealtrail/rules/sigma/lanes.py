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
class _Lane:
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


def in_order(lanes: Iterable[Iterator[tuple[Batch, Sighting]]]) -> Iterator[tuple[Batch, Sighting]]:
    """Sightings of one millisecond go by their partition's number, and within it by offset."""
    return heapq.merge(*lanes, key=lambda one: (one[1].time_ms, one[0].lane))


class Lanes:
    def __init__(self, numbers: range, output: Output, saved: Saved) -> None:
        self._output = output
        self._share_bytes = MAX_WAITING_BYTES // len(numbers)
        stored = msgspec.convert(entry_of(saved, "lanes", []), list[tuple[int, _Bookmark]])
        self._saved = dict(stored)
        self._lanes = {number: _Lane(*self._saved.get(number, ())) for number in numbers}

    @property
    def reached_ms(self) -> int:
        return min(lane.reached_ms for lane in self._lanes.values())

    @property
    def has_waiting(self) -> bool:
        return any(lane.waiting for lane in self._lanes.values())

    def wants(self, offset: int, batch: Batch) -> bool:
        lane = self._lanes.setdefault(batch.lane, _Lane())  # it may be a partition that was just added
        if offset < lane.next_offset or lane.is_passed_over:
            return False
        if lane.waiting_bytes > self._share_bytes and lane.reached_ms > self.reached_ms:
            lane.next_offset, lane.is_passed_over = offset, True
        return not lane.is_passed_over

    def add(self, offset: int, size: int, batch: Batch) -> None:
        lane = self._lanes[batch.lane]
        lane.next_offset = offset + 1
        lane.reached_ms = batch.reached_ms if batch.went_back else max(lane.reached_ms, batch.reached_ms)
        if batch.sightings and (lane.waiting or lane.done < len(batch.sightings)):
            lane.waiting.append((offset, size, batch))
            lane.waiting_bytes += size
        elif not lane.waiting:
            lane.done = 0

    def pass_all_to(self, time_ms: int, offset: int) -> None:
        """Learn from the record at this offset that no later batch holds a sighting before this time."""
        for lane in self._lanes.values():
            if not lane.is_passed_over and lane.next_offset <= offset:
                lane.reached_ms = max(lane.reached_ms, time_ms)

    def take_before(self, time_ms: float) -> list[tuple[Batch, Sighting]]:
        """In the order of `in_order`. A sort that keeps equals in their order is quicker here."""
        runs = (run for _, lane in sorted(self._lanes.items()) for run in lane.take_before(time_ms))
        return sorted(chain.from_iterable(runs), key=lambda one: one[1].time_ms)

    def rewind(self) -> int | None:
        """Where to read again, if a partition that was passed over now holds up the others."""
        passed, slowest_ms = [lane for lane in self._lanes.values() if lane.is_passed_over], self.reached_ms
        if not any(lane.reached_ms == slowest_ms for lane in passed):
            return None
        for lane in passed:
            lane.is_passed_over = False
        return min(lane.next_offset for lane in passed)

    def forget_offsets(self) -> None:
        self._lanes = {number: _Lane(reached_ms=lane.reached_ms) for number, lane in self._lanes.items()}

    def save(self) -> None:
        if (bookmarks := {number: lane.bookmark() for number, lane in self._lanes.items()}) != self._saved:
            self._saved, self._output.state["lanes"] = bookmarks, list(bookmarks.items())
