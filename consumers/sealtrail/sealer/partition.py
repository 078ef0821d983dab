"""One partition: resumes at its last manifest, checks that Kafka agrees, and feeds its open log.

Before the sealer signs anything, it checks that Kafka still holds the history that is already signed.
A PartitionSealer never recovers: after a failure, the loop commits what it holds and makes a new one.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import lt
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, from_ns
from sealtrail.chain.checkpoint import Checkpoint, Log
from sealtrail.chain.content import framed
from sealtrail.chain.links import Record, Records, format_frame, next_link
from sealtrail.chain.manifest import ChainState, Manifest, Offsets, Period, Reason, Restart, period_at
from sealtrail.errors import UnavailableError
from sealtrail.kafka import Batch, resume_position
from sealtrail.sealer import notices
from sealtrail.sealer.commit import NoContentBucketError
from sealtrail.sealer.context import Context
from sealtrail.sealer.open_log import OpenLog
from sealtrail.sealer.writer import ManifestWriter


class EndOffset(NamedTuple):
    """The partition's end offset, fetched no earlier than `asked_at`."""

    asked_at: datetime
    offset: int


@dataclass(frozen=True)
class PendingGeneration:
    """A generation's first manifest, waiting for a first record to date it."""

    restart: tuple[Restart, Offsets] | None
    asked_at: datetime  # when Kafka was asked for records; the manifest's date if there are none
    unreadable: bool = False  # Kafka still has the lost offsets


class PartitionSealer:
    def __init__(self, context: Context, partition: Partition, *, once: bool) -> None:
        erasable = partition.topic == context.erasable_topic
        if erasable and context.content_bucket is None:
            raise NoContentBucketError(partition.topic, "archive.content_bucket is not set.")
        self._frame_of = _erasable_frame if erasable else format_frame
        self.partition = partition
        self.end_offset: EndOffset | None = None
        self.finished = False
        self._context = context
        self._once = once
        self._writer = ManifestWriter(context, partition)
        self._pending: PendingGeneration | None = None
        self._tail_check: TailCheck | None = None
        self._checkpoint_check: CheckpointCheck | None = None
        self._resume()

    # Resuming

    def _resume(self) -> None:
        context, head, partition = self._context, self._writer.head, self.partition
        topic = context.describe(partition.topic)
        if topic is None:
            raise UnavailableError(f"The topic {partition.topic} is gone.", fix="Create it again.")
        self._topic = topic
        generation = head.log.generation if head else 0
        self.open = OpenLog(context, self._writer, topic, self._log_named(0))
        # Read the checkpoints before the end offset, so that none of them covers records past that end.
        context.published.take(context.source.new_checkpoints(), self._writer.trust.keyring)
        self._published = context.published.newest.get(self.open.log)
        self._earliest = context.source.earliest_offset(partition)
        end = context.source.end_offsets([partition]).get(partition)
        if end is None:
            raise UnavailableError(f"{partition} has no leader.", fix="Check Kafka's brokers.")

        same_topic = self.open.log == self._log_named(generation)
        resume = resume_position(self.open.segment.next_offset, self._earliest, end, same_topic=same_topic)
        if resume.gap == "truncated":
            context.source.confirm_end(partition, self.open.segment.next_offset - 1)
        if resume.gap:
            self._restart(resume.gap)
        elif head is None:
            self._pending = PendingGeneration(None, context.clock.now())
            context.source.start(partition, 0)
        else:
            signed = self._published.checkpoint if self._published else None
            if signed and signed.size >= head.end.tree_size and signed.root != head.end.tree.root:
                confirm_end = partial(context.source.confirm_end, partition)
                self._checkpoint_check = CheckpointCheck(head.end, signed, end, self._frame_of, confirm_end)
            self._read_from_head()

    def _log_named(self, generation: int) -> Log:
        return Log(
            self._topic.cluster_id,
            self.partition.topic,
            self._topic.topic_id,
            self.partition.number,
            generation,
        )

    def _read_from_head(self) -> None:
        if head := self._writer.head:
            compacted = "compact" in self._topic.cleanup_policy
            self._tail_check = TailCheck(
                head.offsets.end, self._writer.anchor(), self._earliest, compacted, self._frame_of
            )
            self._context.source.start(self.partition, self._tail_check.start_offset)

    def _restart(self, reason: Reason, unreadable_to: int = 0) -> None:
        """Start a new generation of the log. Even a loss does: somebody may hold a checkpoint of it."""
        head, sealed_to = self._writer.head, self.sealed_to
        # Where a truncated log parted from the archive is unknown, so all of it is sealed again.
        start = {"recreated": 0, "truncated": self._earliest}.get(reason, sealed_to)
        end = max(start, self._earliest, unreadable_to)
        published = self._published
        unsealed = published and (
            reason == "checkpoint" or published.checkpoint.size > self.open.segment.tree.size
        )
        restart = Restart(reason, published.note.format() if published and unsealed else None)
        self._pending = PendingGeneration(
            (restart, Offsets(start, end, lost=end - start)), self._context.clock.now(), bool(unreadable_to)
        )
        self._tail_check = self._checkpoint_check = None
        self.open.start_generation(self._log_named(head.log.generation + 1 if head else 0), end)
        self._context.source.start(self.partition, end)

    def _commit_pending(self, pending: PendingGeneration, batch: Batch) -> bool:
        """Commit a generation's first manifest. False if there is no need for one."""
        first = pending.asked_at
        if batch.records:
            first = min(from_ns(max(batch.records.times_ms[0], 0) * NS_PER_MS), self._context.clock.now())
        dated = period_at(first, self._context.settings.period_seconds)
        # A restart spans all the time in which records may have been lost: none of it is proven empty.
        period = self.open.period
        self.open.period = Period(period.start, max(dated.end, period.end)) if self._writer.head else dated
        self._pending = None
        if pending.restart:
            # Before the commit, so that a crash repeats the alert rather than loses it.
            restart, offsets = pending.restart
            erasable = self.open.segment.erasable
            self._context.notify(
                notices.restart(
                    self.open.log, restart.reason, offsets, erasable=erasable, unreadable=pending.unreadable
                )
            )
        elif self._once and not self._published:
            return False
        self.open.commit(dated.start, pending.restart)
        self._resume()
        return True

    # Reading

    @property
    def reading(self) -> bool:
        """Whether the checks of resuming have passed."""
        return (
            not self._pending
            and not self._checkpoint_check
            and (not self._tail_check or self._tail_check.passed)
        )

    def receive(self, batch: Batch) -> None:
        if batch.records or not batch.error:
            try:
                if batch.unreadable:
                    self._receive_unreadable(batch)
                else:
                    self._receive(batch)
            except DivergedError as diverged:
                self._restart(diverged.reason)
        if batch.error:
            raise UnavailableError(f"Kafka stopped delivering {self.partition} ({batch.error}).")

    def _receive_unreadable(self, batch: Batch) -> None:
        """Seal what came before those offsets, and declare them lost."""
        lost, checks = batch.unreadable, (self.open, self._tail_check, self._checkpoint_check)
        if self._pending and self._pending.unreadable and not batch.records:
            self._restart("loss", lost.stop)  # one manifest declares a whole run of them
            return
        self._receive(Batch(batch.records, lost.start))
        if checks != (self.open, self._tail_check, self._checkpoint_check):
            return  # it has begun to read again, and will come back to them
        if self._tail_check and not self._tail_check.passed:  # an earlier manifest has declared them
            self._tail_check.passed = True
            self._context.source.start(self.partition, self.sealed_to)
        elif self._checkpoint_check:
            raise DivergedError("checkpoint")
        else:
            self.open.cut()
            self._restart("loss", lost.stop)

    def _receive(self, batch: Batch) -> None:
        if self._pending and self._commit_pending(self._pending, batch):
            return
        records = self._tail_check.new_records(batch) if self._tail_check else batch.records
        if self._checkpoint_check:
            if self._checkpoint_check.reproduced(records, batch.read_to):
                self._checkpoint_check = None
                self._read_from_head()
            return
        offsets = [self.open.segment.next_offset - 1, *records.offsets]
        if not all(map(lt, offsets, offsets[1:])):
            raise UnavailableError(f"Kafka went back to an earlier offset of {self.partition}.")
        self.open.add(records)
        if self.reading:
            self.open.segment.next_offset = max(self.open.segment.next_offset, batch.read_to)

    # Closing periods

    @property
    def wants_end_offset(self) -> bool:
        due = self._once or self._context.clock.now() >= self.open.due_at + self._context.grace
        return due and self.reading and self.end_offset is None and not self.finished

    def tick(self) -> None:
        if not self.reading:
            return
        if self.end_offset and self.open.segment.next_offset >= self.end_offset.offset:
            complete_until, self.end_offset = self.end_offset.asked_at - self._context.grace, None
            self.open.close_periods(complete_until)
            if self._once:
                self.open.cover(complete_until)
                self.finished = True
            else:
                self.open.follow_shorter_period(complete_until)
        self.open.cut_if_clock_is_behind()

    @property
    def sealed_to(self) -> int:
        return self._writer.head.offsets.end if self._writer.head else 0


def _erasable_frame(record: Record) -> bytes:
    return format_frame(framed(record))


class DivergedError(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class TailCheck:
    """Reads the last sealed record again. A log that was truncated and regrew has another there."""

    def __init__(
        self,
        sealed_to: int,
        anchor: Manifest | None,
        earliest: int,
        compacted: bool,
        frame_of: Callable[[Record], bytes],
    ) -> None:
        """`anchor` ends in that record. With none left in Kafka, no record may lie below `sealed_to`."""
        last = anchor.last_record if anchor else None
        self._last = last if last and last.offset >= earliest else None
        self._link = anchor.end.link if anchor else None
        self._sealed_to = sealed_to
        self._compacted = compacted
        self._frame_of = frame_of
        self.start_offset = self._last.offset if self._last else earliest
        self.passed = self.start_offset == sealed_to

    def new_records(self, batch: Batch) -> Records:
        if self.passed:
            return batch.records
        end = self._sealed_to
        old = bisect_left(batch.records.offsets, end)
        for record in batch.records[:old]:
            last, self._last = self._last, None
            link = next_link(bytes.fromhex(last.previous_link), self._frame_of(record)) if last else b""
            if link.hex() != self._link:
                raise DivergedError("truncated")
        if batch.read_to >= end:
            if self._last and not self._compacted:
                raise DivergedError("truncated")
            self.passed = True
        return batch.records[old:]


class CheckpointCheck:
    """Hashes records up to a published checkpoint without keeping them, to see that they reproduce it."""

    def __init__(
        self,
        start: ChainState,
        checkpoint: Checkpoint,
        end_offset: int,
        frame_of: Callable[[Record], bytes],
        confirm_end: Callable[[int], None],
    ) -> None:
        self._frame_of, self._confirm_end = frame_of, confirm_end
        self._link, self._tree = bytes.fromhex(start.link), start.tree
        self._checkpoint = checkpoint
        self._end_offset = end_offset

    def reproduced(self, records: Records, read_to: int) -> bool:
        links = []
        for record in records[: self._checkpoint.size - self._tree.size]:
            self._link = next_link(self._link, self._frame_of(record))
            links.append(self._link)
        self._tree = self._tree.grown(links)
        if self._tree.size < self._checkpoint.size:
            if read_to < self._end_offset:
                return False
            self._confirm_end(read_to)
        if (self._tree.size, self._tree.root) != (self._checkpoint.size, self._checkpoint.root):
            raise DivergedError("checkpoint")
        return True
