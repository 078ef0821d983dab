"""One partition, from resuming at its last manifest until something goes wrong.

Nothing here recovers. After any failure the sealer salvages what this holds and starts another.
"""

from dataclasses import dataclass
from datetime import datetime
from operator import lt
from typing import NamedTuple

from sealtrail.chain.checkpoint import Checkpoint, Log
from sealtrail.chain.manifest import ChainState, Offsets, Period, Reason, Restart
from sealtrail.chain.names import Partition
from sealtrail.chain.note import sign_note
from sealtrail.chain.periods import period_after, period_at
from sealtrail.errors import UnavailableError
from sealtrail.events.times import NS_PER_MS, from_ns, to_ns
from sealtrail.sealer import notices
from sealtrail.sealer.context import Context
from sealtrail.sealer.open_segment import OpenSegment
from sealtrail.sealer.ports import Batch, TopicState
from sealtrail.sealer.recheck import DivergedError, Overlap, Rehearsal
from sealtrail.sealer.writer import ManifestWriter

# After a longer silence than this, one manifest covers all the empty periods.
MAX_EMPTY_PERIODS = 200


class EndMark(NamedTuple):
    """The partition's end offset, fetched no earlier than `asked_at`."""

    asked_at: datetime
    offset: int


@dataclass(frozen=True)
class Opening:
    """A generation's first manifest, waiting for a first record to date it."""

    restart: tuple[Restart, Offsets] | None
    asked_at: datetime  # dates it if the partition is empty: the answer may be old by the time it is seen


class PartitionSealer:
    def __init__(self, context: Context, partition: Partition, *, once: bool) -> None:
        self.partition = partition
        self.mark: EndMark | None = None
        self.finished = False
        self._context = context
        self._once = once
        self._writer = ManifestWriter(context, partition)
        self._opening: Opening | None = None
        self._overlap: Overlap | None = None
        self._rehearsal: Rehearsal | None = None
        self._resume()

    # Resuming

    def _resume(self) -> None:
        context, head, partition = self._context, self._writer.head, self.partition
        topic = context.describe(partition.topic)
        if topic is None:
            raise UnavailableError(f"The topic {partition.topic} is gone. Create it again.")
        self._topic = topic
        generation = head.log.generation if head else 0
        self._log = head.log if head else self._log_named(generation)
        self._period = (
            period_after(head, context.settings.period_seconds)
            if head
            else period_at(context.clock.now(), context.settings.period_seconds)
        )
        self._new_segment(head.end if head else ChainState.first(self._log), head.offsets.end if head else 0)
        # Checkpoints first: the end offset must be one that includes all that they cover.
        context.published.take(context.source.new_checkpoints(), self._writer.trust.keyring)
        self._published = context.published.newest.get(self._log)
        self._earliest = context.source.earliest_offset(partition)
        end = context.source.end_offsets([partition]).get(partition)
        if end is None:
            raise UnavailableError(f"{partition} has no leader. Check Kafka's brokers.")

        if self._log != self._log_named(generation):
            self._restart("recreated")
        elif self._earliest > self.segment.next_offset:
            self._restart("loss")
        elif end < self.segment.next_offset:
            self._restart("truncated")
        elif head is None:
            self._opening = Opening(None, context.clock.now())
            context.source.start(partition, 0)
        else:
            signed = self._published.checkpoint if self._published else None
            if signed and signed.size >= head.end.tree_size and signed.root != head.end.tree.root:
                self._rehearsal = Rehearsal(head.end, signed, end)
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
            self._overlap = Overlap(head.offsets.end, self._writer.anchor(), self._earliest, compacted)
            self._context.source.start(self.partition, self._overlap.start_offset)

    def _restart(self, reason: Reason) -> None:
        """Any break opens a generation, a loss too: somebody may hold a checkpoint of what was lost."""
        head, sealed_to = self._writer.head, self.segment.start_offset
        # Where a truncated log parted from the archive is unknown, so all of it is sealed again.
        start = {"recreated": 0, "truncated": self._earliest}.get(reason, sealed_to)
        end = max(start, self._earliest)
        published = self._published
        unsealed = published and (
            reason == "checkpoint" or published.checkpoint.size > self.segment.tree.size
        )
        restart = Restart(reason, published.note.format() if published and unsealed else None)
        self._opening = Opening((restart, Offsets(start, end, lost=end - start)), self._context.clock.now())
        self._overlap = self._rehearsal = None
        self._log = self._log_named(head.log.generation + 1 if head else 0)
        self._new_segment(ChainState.first(self._log), end)
        self._context.source.start(self.partition, end)

    def _open(self, opening: Opening, batch: Batch) -> bool:
        """Commit a generation's first manifest. False if there is no need for one."""
        first = opening.asked_at
        if batch.records:
            first = min(from_ns(max(batch.records.times_ms[0], 0) * NS_PER_MS), self._context.clock.now())
        dated = period_at(first, self._context.settings.period_seconds)
        # A restart spans all the time in which records may have been lost: none of it is proven empty.
        self._period = (
            Period(self._period.start, max(dated.end, self._period.end)) if self._writer.head else dated
        )
        self._opening = None
        if opening.restart:
            # Before the commit, so that a crash repeats the alert rather than loses it.
            self._context.notify(notices.restart(self._log, opening.restart[0].reason, opening.restart[1]))
        elif self._once and not self._published:
            return False
        self._commit(dated.start, opening.restart)
        self._resume()
        return True

    # Reading

    @property
    def reading(self) -> bool:
        """Whether the checks of resuming have passed."""
        return not self._opening and not self._rehearsal and (not self._overlap or self._overlap.passed)

    def receive(self, batch: Batch) -> None:
        if batch.records or not batch.error:
            try:
                self._receive(batch)
            except DivergedError as diverged:
                self._restart(diverged.reason)
        if batch.error:
            raise UnavailableError(f"Kafka stopped delivering {self.partition} ({batch.error}).")

    def _receive(self, batch: Batch) -> None:
        if self._opening and self._open(self._opening, batch):
            return
        records = self._overlap.new_records(batch) if self._overlap else batch.records
        if self._rehearsal:
            if self._rehearsal.reproduced(records, batch.read_to):
                self._rehearsal = None
                self._read_from_head()
            return
        offsets = [self.segment.next_offset - 1, *records.offsets]
        if not all(map(lt, offsets, offsets[1:])):
            raise UnavailableError(f"Kafka went back to an earlier offset of {self.partition}.")
        while records:
            count = self._count_in_open_period(records.times_ms)
            if count:
                records = records[self.segment.add(records[:count]) :]
                if self.segment.full:
                    self.cut()
        if self.reading:
            self.segment.next_offset = max(self.segment.next_offset, batch.read_to)

    def _count_in_open_period(self, times_ms: list[int]) -> int:
        """How many records come before the first of a later period. If none do, move on to that period."""
        now = self._context.clock.now()
        if now < self._period.end:
            return len(times_ms)
        # A time beyond the sealer's own is wrong somewhere, and is no reason to close anything.
        end_ms, latest_ms = (
            to_ns(self._period.end) // NS_PER_MS,
            to_ns(now + self._context.grace) // NS_PER_MS,
        )
        count = next((n for n, time in enumerate(times_ms) if end_ms <= time <= latest_ms), len(times_ms))
        if count == 0:
            self._close_periods(min(from_ns(times_ms[0] * NS_PER_MS), now))
        return count

    # Committing

    @property
    def wants_mark(self) -> bool:
        due = self._once or self._context.clock.now() >= self._period.end + self._context.grace
        return due and self.reading and self.mark is None and not self.finished

    def tick(self) -> None:
        if not self.reading:
            return
        if self.mark and self.segment.next_offset >= self.mark.offset:
            complete_until, self.mark = self.mark.asked_at - self._context.grace, None
            self._close_periods(complete_until)
            if self._once:
                head = self._writer.head
                current = period_at(complete_until, self._context.settings.period_seconds)
                fresh = head and head.period.end == self._period.end and head.covered_until >= current.start
                if self._holds_anything or not fresh:
                    self._commit(complete_until)
                self.finished = True
        # A clock that has stepped back must not keep records waiting.
        waited = self._context.clock.monotonic() - self._segment_opened
        if self._period.start > self._context.clock.now() and waited > self._context.settings.period_seconds:
            self.cut()

    def cut(self) -> None:
        """Commit what is here, leaving the period open."""
        if self._holds_anything:
            self._commit(self._period.start)

    def salvage(self) -> None:
        """Commit what is here and known to come from the right topic. Kafka may no longer have it."""
        if not self._holds_anything or self.confirm():
            self.cut()
            return
        held, confirmed = self.segment, self._confirmed_offset
        vouched = self._segment_after(held.start, held.start_offset)
        try:
            vouched.refill(held, confirmed)
            if vouched.record_count:
                period = self._period  # this is the only copy, so it waits for no registry
                self._writer.write(self._log, self._topic, vouched, period, period.start, can_wait=False)
        finally:
            vouched.close()

    @property
    def _holds_anything(self) -> bool:
        return self.segment.next_offset > self.segment.start_offset

    def confirm(self) -> bool:
        """Whether all that was read so far came from the topic that the log names."""
        topic = self._context.describe(self.partition.topic)
        if topic is None or topic.topic_id != self._log.topic_id:
            return False
        self._topic, self._confirmed_offset = topic, self.segment.next_offset
        return True

    def _require_same_topic(self) -> TopicState:
        if not self.confirm():
            raise UnavailableError(f"The topic {self.partition.topic} was deleted or created again.")
        return self._topic

    def _close_periods(self, moment: datetime) -> None:
        seconds = self._context.settings.period_seconds
        while self._period.end <= moment:
            far_behind = (moment - self._period.end).total_seconds() > MAX_EMPTY_PERIODS * seconds
            period = self._period
            if far_behind and not self.segment.record_count:
                period = Period(period.start, period_at(moment, seconds).start)
            self._commit(period.end, period=period)

    def _commit(
        self,
        covered_until: datetime,
        restart: tuple[Restart, Offsets] | None = None,
        period: Period | None = None,
    ) -> None:
        topic, period = self._require_same_topic(), period or self._period
        signed = self._writer.write(self._log, topic, self.segment, period, covered_until, restart)
        self._period = period_after(signed.manifest, self._context.settings.period_seconds)
        self._new_segment(signed.manifest.end, signed.manifest.offsets.end)
        self._context.source.publish_checkpoint(self._log.origin, signed.note.format())

    @property
    def sealed_to(self) -> int:
        return self._writer.head.offsets.end if self._writer.head else 0

    @property
    def wants_checkpoint(self) -> bool:
        return self.segment.tree.size > self._signed_size

    def publish_checkpoint(self) -> None:
        self._require_same_topic()
        tree = self.segment.tree
        note = sign_note(Checkpoint(self._log, tree.size, tree.root).format(), self._context.key)
        self._context.source.publish_checkpoint(self._log.origin, note.format())
        self._signed_size = tree.size

    def _new_segment(self, start: ChainState, offset: int) -> None:
        if hasattr(self, "segment"):
            self.segment.close()
        self.segment: OpenSegment = self._segment_after(start, offset)
        self._confirmed_offset, self._signed_size = offset, start.tree_size
        self._segment_opened = self._context.clock.monotonic()

    def _segment_after(self, start: ChainState, offset: int) -> OpenSegment:
        context = self._context
        return OpenSegment(start, offset, context.spool, context.settings.max_segment_bytes, context.schemas)
