"""The sealer's loop: keeps a PartitionSealer going for each partition that it is given."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.sealer import notices
from sealtrail.sealer.commit import PausedError
from sealtrail.sealer.context import Context
from sealtrail.sealer.interfaces import Group
from sealtrail.sealer.open_segment import SpoolDamagedError
from sealtrail.sealer.partition import EndMark, PartitionSealer
from sealtrail.sealer.writer import OvertakenError

FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 10
# Work on partitions yields to the group after this long, so that a slow store costs no membership.
MAX_STEP_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass
class _PartitionState:
    """A partition that this sealer is responsible for."""

    partition: Partition
    sealer: PartitionSealer | None = None
    stalled: bool = True  # it reads nothing, and `sealer` waits to be salvaged
    error: SealtrailError | None = None
    retry_at: float = 0
    retry_seconds: float = FIRST_RETRY_SECONDS
    reported_offset: int = -1


class Sealer:
    def __init__(self, context: Context, group: Group, *, once: bool = False) -> None:
        self._context = context
        self._group = group
        self._once = once
        self._seats: dict[Partition, _PartitionState] = {}
        self._checkpoint_at = context.clock.monotonic() + context.settings.checkpoint_seconds
        self._step_ends = 0.0
        self._kafka_error: UnavailableError | None = None
        self.progress_at = context.clock.monotonic()
        self.records_read = 0

    @property
    def errors(self) -> list[SealtrailError]:
        """Why the sealer is unhealthy; empty if it is well."""
        errors = (self._kafka_error, *(seat.error for seat in self._seats.values()))
        return [error for error in errors if error]

    @property
    def unfinished(self) -> list[Partition]:
        return [p for p, seat in self._seats.items() if not (seat.sealer and seat.sealer.finished)]

    @property
    def sealed_to(self) -> dict[Partition, int | None]:
        """Where each of its partitions' last manifest ends. None until it has resumed there."""
        return {
            p: seat.reported_offset if seat.reported_offset >= 0 else None for p, seat in self._seats.items()
        }

    def step(self) -> None:
        context = self._context
        self._follow(self._group.assignment())
        batches = context.source.poll()
        context.forget_topics()
        for seat, sealer in self._active():
            if batch := batches.get(seat.partition):
                with self._guarding(seat):
                    sealer.receive(batch)
                    self.records_read += len(batch.records)
                    if batch.records:
                        self.progress_at = context.clock.monotonic()
        self._step_ends = context.clock.monotonic() + MAX_STEP_SECONDS
        self._mark_ends()
        for seat, sealer in self._while_in_time(self._active()):
            with self._guarding(seat):
                sealer.tick()
        self._make_room()
        self._publish_checkpoints()
        self._revive()
        self._report()

    def close(self) -> None:
        """Commit what is open, so that the next sealer need not read it again. Kafka has it otherwise."""
        self._context.forget_topics()
        with suppress(UnavailableError):
            for seat, sealer in self._active():
                with suppress(OvertakenError, ConfigError, SpoolDamagedError):
                    sealer.open.salvage()
                self._group.report(seat.partition, sealer.sealed_to)
        for seat in self._seats.values():
            self._drop(seat)

    def _active(self) -> list[tuple[_PartitionState, PartitionSealer]]:
        seats = self._seats.values()
        return [(s, s.sealer) for s in seats if s.sealer and not s.stalled and not s.sealer.finished]

    def _while_in_time(
        self, work: list[tuple[_PartitionState, PartitionSealer]]
    ) -> Iterator[tuple[_PartitionState, PartitionSealer]]:
        for count, item in enumerate(work):
            if count and self._context.clock.monotonic() > self._step_ends:
                return
            yield item

    def _follow(self, assignment: Collection[Partition]) -> None:
        for partition in [partition for partition in self._seats if partition not in assignment]:
            seat = self._seats.pop(partition)
            self._context.forget_topics()
            # Deleting a topic revokes its partitions too, and then no other sealer can read them.
            with suppress(OvertakenError, SealtrailError):
                if seat.sealer and (seat.stalled or not seat.sealer.open.confirm()):
                    seat.sealer.open.salvage()
            self._drop(seat)
        for partition in assignment:
            if partition not in self._seats:
                self._seats[partition] = _PartitionState(partition)

    def _revive(self) -> None:
        clock = self._context.clock
        due = (seat for seat in self._seats.values() if seat.stalled and seat.retry_at <= clock.monotonic())
        for seat in sorted(due, key=lambda seat: seat.retry_at):
            with self._guarding(seat):
                self._context.forget_topics()
                if seat.sealer:
                    seat.sealer.open.salvage()
                    self._drop(seat)
                seat.sealer = PartitionSealer(self._context, seat.partition, once=self._once)
                seat.stalled = False
            if clock.monotonic() > self._step_ends:
                return

    def _mark_ends(self) -> None:
        if waiting := [sealer for _, sealer in self._active() if sealer.wants_mark]:
            asked_at = self._context.clock.now()
            with self._asking_kafka():
                ends = self._context.source.end_offsets([sealer.partition for sealer in waiting])
                self._context.forget_topics()
                for sealer in waiting:
                    if sealer.partition in ends:
                        sealer.mark = EndMark(asked_at, ends[sealer.partition])

    def _make_room(self) -> None:
        if self._context.spool.nearly_full and (active := self._active()):
            seat, sealer = max(active, key=lambda pair: pair[1].open.segment.spooled_bytes)
            if sealer.open.segment.spooled_bytes:
                with self._guarding(seat):
                    sealer.open.cut()

    def _publish_checkpoints(self) -> None:
        now = self._context.clock.monotonic()
        if now < self._checkpoint_at:
            return
        self._checkpoint_at = now + self._context.settings.checkpoint_seconds
        with self._asking_kafka():
            for seat, sealer in self._active():
                if sealer.open.wants_checkpoint:
                    self._context.describe(seat.partition.topic)  # Kafka being away stalls no partition
                    with self._guarding(seat):
                        sealer.open.publish_checkpoint()

    def _report(self) -> None:
        for seat in self._seats.values():
            if seat.sealer is None or seat.stalled or not seat.sealer.reading:
                continue
            if seat.error:
                log.info("%s is being sealed again.", seat.partition)
                seat.error = None
            if seat.sealer.sealed_to != seat.reported_offset:
                seat.reported_offset, seat.retry_seconds = seat.sealer.sealed_to, FIRST_RETRY_SECONDS
                self.progress_at = self._context.clock.monotonic()
                self._group.report(seat.partition, seat.reported_offset)
            if seat.sealer.finished:
                self._context.source.stop(seat.partition)

    def _drop(self, seat: _PartitionState) -> None:
        self._context.source.stop(seat.partition)
        if seat.sealer:
            seat.sealer.open.segment.close()
        seat.sealer, seat.stalled = None, True

    @contextmanager
    def _guarding(self, seat: _PartitionState) -> Iterator[None]:
        """A partition that fails stops reading, keeps what it holds, and is tried again later."""
        try:
            yield
        except OvertakenError:
            log.info("Another sealer has committed to %s. Resuming from its manifest.", seat.partition)
            self.progress_at = self._context.clock.monotonic()
            self._drop(seat)
        except SpoolDamagedError as error:
            self._drop(seat)
            self._stall(seat, error)
        except PausedError as error:
            self._stall(seat, error)
            with self._asking_kafka():
                self._context.notify(notices.paused(seat.partition, error))
        except UnavailableError as error:
            self._stall(seat, error)

    def _stall(self, seat: _PartitionState, error: SealtrailError) -> None:
        self._context.source.stop(seat.partition)
        if not self._once and str(error) != str(seat.error):
            log.warning("Unhealthy: %s waits. %s", seat.partition, error)
        seat.stalled, seat.error = True, error
        seat.retry_at = self._context.clock.monotonic() + seat.retry_seconds
        seat.retry_seconds = min(2 * seat.retry_seconds, MAX_RETRY_SECONDS)

    @contextmanager
    def _asking_kafka(self) -> Iterator[None]:
        try:
            yield
            self._kafka_error = None
        except UnavailableError as error:
            if not self._once and self._kafka_error is None:
                log.warning("Unhealthy: %s", error)
            self._kafka_error = error


def seal_once(
    sealer: Sealer, context: Context, patience_seconds: float, advance: Callable[[int], None]
) -> None:
    """Step until every partition is sealed up to its present end, or nothing moves for too long."""
    while True:
        before = sealer.records_read
        sealer.step()
        advance(sealer.records_read - before)
        waiting, errors = sealer.unfinished, sealer.errors
        if not waiting:
            return
        if sum(isinstance(error, PausedError) for error in errors) == len(waiting):
            raise errors[-1]
        if context.clock.monotonic() - sealer.progress_at > patience_seconds:
            cause = errors[0] if errors else f"Kafka has stopped delivering {waiting[0]}. Check its brokers."
            raise UnavailableError(f"{cause}\nWhat is not sealed yet stays in Kafka for the next run.")
