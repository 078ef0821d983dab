"""Before it signs anything, a sealer checks that Kafka still holds the history already signed."""

from bisect import bisect_left

from sealtrail.chain.checkpoint import Checkpoint
from sealtrail.chain.links import format_frame, next_link
from sealtrail.chain.manifest import ChainState, Manifest, Reason
from sealtrail.chain.records import Records
from sealtrail.kafka.reader import Batch


class DivergedError(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class TailCheck:
    """Reads the last sealed record again. A log that was truncated and regrew has another there."""

    def __init__(self, sealed_to: int, anchor: Manifest | None, earliest: int, compacted: bool) -> None:
        """`anchor` ends in that record. With none left in Kafka, no record may lie below `sealed_to`."""
        last = anchor.last_record if anchor else None
        self._last = last if last and last.offset >= earliest else None
        self._link = anchor.end.link if anchor else None
        self._sealed_to = sealed_to
        self._compacted = compacted
        self.start_offset = self._last.offset if self._last else earliest
        self.passed = self.start_offset == sealed_to

    def new_records(self, batch: Batch) -> Records:
        if self.passed:
            return batch.records
        end = self._sealed_to
        old = bisect_left(batch.records.offsets, end)
        for record in batch.records[:old]:
            last, self._last = self._last, None
            link = next_link(bytes.fromhex(last.previous_link), format_frame(record)) if last else b""
            if link.hex() != self._link:
                raise DivergedError("truncated")
        if batch.read_to >= end:
            if self._last and not self._compacted:
                raise DivergedError("truncated")
            self.passed = True
        return batch.records[old:]


class CheckpointCheck:
    """Hashes records up to a published checkpoint without keeping them, to see that they reproduce it."""

    def __init__(self, start: ChainState, checkpoint: Checkpoint, end_offset: int) -> None:
        self._link, self._tree = bytes.fromhex(start.link), start.tree
        self._checkpoint = checkpoint
        self._end_offset = end_offset

    def reproduced(self, records: Records, read_to: int) -> bool:
        links = []
        for record in records[: self._checkpoint.size - self._tree.size]:
            self._link = next_link(self._link, format_frame(record))
            links.append(self._link)
        self._tree = self._tree.grown(links)
        if self._tree.size < self._checkpoint.size and read_to < self._end_offset:
            return False
        if (self._tree.size, self._tree.root) != (self._checkpoint.size, self._checkpoint.root):
            raise DivergedError("checkpoint")
        return True
