"""The tallies that wait for the slowest partition, in bounded memory.

When one partition is far ahead, the buffer skips its further tallies. They stay in their topic, and are read
again once the other partitions have caught up. So a lag costs time, but loses no call.
"""

import heapq
from collections import Counter
from typing import NamedTuple

import msgspec

from sealtrail.rules.processor import Output, Saved, entries_under, entry_of
from sealtrail.rules.rejections.tallies import Tally

MAX_WAITING_BYTES = 32 << 20
_BYTES_AROUND_ROWS = 200
_USUAL_LEAD_BUCKETS = 2
_ENTRY = "waiting/"


class WaitingTally(NamedTuple):
    """One tally's rows, kept encoded: that takes a tenth of the memory."""

    bucket: int
    offset: int
    partition: int
    rows: bytes


class _Progress(msgspec.Struct):
    reached: list[int] = []  # each partition's open bucket
    taken: list[int] = []  # the offset after each partition's last tally that was taken
    passed_over: dict[int, int] = {}  # the offset of a partition's first tally that was not
    requests: int = 0  # the offset after the last request that was answered
    # How many of the lists' items are for the erasable topic. They come last, where a negative index points.
    erasable: int | msgspec.UnsetType = msgspec.UNSET


class TallyBuffer:
    def __init__(self, partition_count: int, output: Output, saved: Saved, erasable_count: int = 0) -> None:
        self._output = output
        self._share_bytes = MAX_WAITING_BYTES // (partition_count + erasable_count)
        self._progress = entry_of(saved, "progress", _Progress())
        self._partition_indexes = range(-erasable_count, partition_count)
        for numbers in (self._progress.reached, self._progress.taken):
            end = len(numbers) - (self._progress.erasable or 0)
            first, erasable = numbers[:end], numbers[end:][::-1]
            numbers[:] = _resized(first, partition_count) + _resized(erasable, erasable_count)[::-1]
        self._progress.erasable = erasable_count or msgspec.UNSET
        self._parts = sorted(entries_under(saved, _ENTRY, WaitingTally))  # a heap
        self._bytes: Counter[int] = Counter()
        for part in self._parts:
            self._bytes[part.partition] += _size(part)

    @property
    def first_bucket(self) -> int | None:
        return self._parts[0].bucket if self._parts else None

    @property
    def open_bucket(self) -> int:
        """Every partition has passed the buckets before this one."""
        return min(self._progress.reached)

    def goes_back(self, tally: Tally) -> bool:
        return (
            tally.partition in self._partition_indexes
            and tally.bucket < self._progress.reached[tally.partition]
        )

    def wants(self, offset: int, tally: Tally) -> bool:
        progress, partition = self._progress, tally.partition
        if partition not in self._partition_indexes:
            return True  # of a partition just added, which the group will soon hear of
        if offset < progress.taken[partition] or partition in progress.passed_over:
            return False
        is_full = self._bytes[partition] > self._share_bytes
        if is_full and progress.reached[partition] > self.open_bucket + _USUAL_LEAD_BUCKETS:
            progress.passed_over[partition] = offset
            self._output.state["progress"] = progress
            return False
        return True

    def wants_request(self, offset: int) -> bool:
        if offset < self._progress.requests or self._is_held_up():
            return False
        self._progress.requests = offset + 1
        self._output.state["progress"] = self._progress
        return True

    def add(self, offset: int, tally: Tally) -> None:
        if self.goes_back(tally):
            self._date_back(tally.partition, tally.bucket)
        if tally.rows:
            part = WaitingTally(tally.bucket, offset, tally.partition, msgspec.msgpack.encode(tally.rows))
            heapq.heappush(self._parts, part)
            self._bytes[part.partition] += _size(part)
            self._output.state[f"{_ENTRY}{offset}"] = part
        if tally.partition in self._partition_indexes:
            self._progress.reached[tally.partition] = tally.bucket
            self._progress.taken[tally.partition] = offset + 1
            self._output.state["progress"] = self._progress

    def pop(self) -> WaitingTally:
        part = heapq.heappop(self._parts)
        self._bytes[part.partition] -= _size(part)
        self._output.state[f"{_ENTRY}{part.offset}"] = None
        return part

    def rewind(self) -> int | None:
        if not self._is_held_up():
            return None
        offset = min(self._progress.passed_over.values())
        self._progress.passed_over.clear()
        self._output.state["progress"] = self._progress
        return offset

    def forget_offsets(self) -> None:
        reached, erasable = self._progress.reached, self._progress.erasable
        self._progress = _Progress(reached, [0] * len(reached), erasable=erasable)
        self._output.state["progress"] = self._progress

    def _is_held_up(self) -> bool:
        """Whether the slowest partition is now one that was passed over."""
        reached, slowest = self._progress.reached, self.open_bucket
        return any(n in self._partition_indexes and reached[n] == slowest for n in self._progress.passed_over)

    def _date_back(self, partition: int, bucket: int) -> None:
        for index, part in enumerate(self._parts):
            if part.partition == partition and part.bucket > bucket:
                self._parts[index] = part = part._replace(bucket=bucket)
                self._output.state[f"{_ENTRY}{part.offset}"] = part
        heapq.heapify(self._parts)


def _resized(numbers: list[int], count: int) -> list[int]:
    return (numbers + [0] * count)[:count]


def _size(part: WaitingTally) -> int:
    return len(part.rows) + _BYTES_AROUND_ROWS
