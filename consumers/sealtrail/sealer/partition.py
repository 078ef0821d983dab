"""One partition: resumes at its last manifest, checks that Kafka agrees, and feeds its open log.

Nothing here recovers. After any failure the sealer salvages what this holds and starts another.
"""

from dataclasses import dataclass
from datetime import datetime
from operator import lt
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, from_ns
from sealtrail.chain.checkpoint import Log
from sealtrail.chain.manifest import Offsets, Period, Reason, Restart
from sealtrail.chain.periods import period_at
from sealtrail.errors import UnavailableError
from sealtrail.kafka.reader import Batch
from sealtrail.sealer import notices
from sealtrail.sealer.context import Context
from sealtrail.sealer.open_log import OpenLog
from sealtrail.sealer.recheck import CheckpointCheck, DivergedError, TailCheck
from sealtrail.sealer.writer import ManifestWriter


class EndMark(NamedTuple):
    """The partition's end offset, fetched no earlier than `asked_at`."""

    asked_at: datetime
    offset: int


@dataclass(frozen=True)
class PendingGeneration:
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
        self._opening: PendingGeneration | None = None
        self._overlap: TailCheck | None = None
        self._rehearsal: CheckpointCheck | None = None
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
        # Checkpoints first: the end offset must be one that includes all that they cover.
        context.published.take(context.source.new_checkpoints(), self._writer.trust.keyring)
        self._published = context.published.newest.get(self.open.log)
        self._earliest = context.source.earliest_offset(partition)
        end = context.source.end_offsets([partition]).get(partition)
        if end is None:
            raise UnavailableError(f"{partition} has no leader.", fix="Check Kafka's brokers.")

        if self.open.log != self._log_named(generation):
            self._restart("recreated")
        elif self._earliest > self.open.segment.next_offset:
            self._restart("loss")
        elif end < self.open.segment.next_offset:
            self._restart("truncated")
        elif head is None:
            self._opening = PendingGeneration(None, context.clock.now())
            context.source.start(partition, 0)
        else:
            signed = self._published.checkpoint if self._published else None
            if signed and signed.size >= head.end.tree_size and signed.root != head.end.tree.root:
                self._rehearsal = CheckpointCheck(head.end, signed, end)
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
            self._overlap = TailCheck(head.offsets.end, self._writer.anchor(), self._earliest, compacted)
            self._context.source.start(self.partition, self._overlap.start_offset)

    def _restart(self, reason: Reason) -> None:
        """Any break opens a generation, a loss too: somebody may hold a checkpoint of what was lost."""
        head, sealed_to = self._writer.head, self.open.segment.start_offset
        # Where a truncated log parted from the archive is unknown, so all of it is sealed again.
        start = {"recreated": 0, "truncated": self._earliest}.get(reason, sealed_to)
        end = max(start, self._earliest)
        published = self._published
        unsealed = published and (
            reason == "checkpoint" or published.checkpoint.size > self.open.segment.tree.size
        )
        restart = Restart(reason, published.note.format() if published and unsealed else None)
        self._opening = PendingGeneration(
            (restart, Offsets(start, end, lost=end - start)), self._context.clock.now()
        )
        self._overlap = self._rehearsal = None
        self.open.start_generation(self._log_named(head.log.generation + 1 if head else 0), end)
        self._context.source.start(self.partition, end)

    def _commit_opening(self, opening: PendingGeneration, batch: Batch) -> bool:
        """Commit a generation's first manifest. False if there is no need for one."""
        first = opening.asked_at
        if batch.records:
            first = min(from_ns(max(batch.records.times_ms[0], 0) * NS_PER_MS), self._context.clock.now())
        dated = period_at(first, self._context.settings.period_seconds)
        # A restart spans all the time in which records may have been lost: none of it is proven empty.
        period = self.open.period
        self.open.period = Period(period.start, max(dated.end, period.end)) if self._writer.head else dated
        self._opening = None
        if opening.restart:
            # Before the commit, so that a crash repeats the alert rather than loses it.
            restart, offsets = opening.restart
            self._context.notify(notices.restart(self.open.log, restart.reason, offsets))
        elif self._once and not self._published:
            return False
        self.open.commit(dated.start, opening.restart)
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
        if self._opening and self._commit_opening(self._opening, batch):
            return
        records = self._overlap.new_records(batch) if self._overlap else batch.records
        if self._rehearsal:
            if self._rehearsal.reproduced(records, batch.read_to):
                self._rehearsal = None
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
    def wants_mark(self) -> bool:
        due = self._once or self._context.clock.now() >= self.open.period.end + self._context.grace
        return due and self.reading and self.mark is None and not self.finished

    def tick(self) -> None:
        if not self.reading:
            return
        if self.mark and self.open.segment.next_offset >= self.mark.offset:
            complete_until, self.mark = self.mark.asked_at - self._context.grace, None
            self.open.close_periods(complete_until)
            if self._once:
                self.open.cover(complete_until)
                self.finished = True
        self.open.cut_if_clock_is_behind()

    @property
    def sealed_to(self) -> int:
        return self._writer.head.offsets.end if self._writer.head else 0
