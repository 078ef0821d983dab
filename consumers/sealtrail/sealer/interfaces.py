"""What the sealer needs from Kafka and the clock. A simulation supplies its own."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from sealtrail.base.partition import Partition
from sealtrail.kafka import Batch


class TopicState(NamedTuple):
    cluster_id: str
    topic_id: str
    partition_count: int
    cleanup_policy: str
    timestamp_type: str


class RecordSource(Protocol):
    """Failures raise UnavailableError."""

    def describe(self, topic: str) -> TopicState | None:
        """Ask the broker afresh. None if there is no such topic."""

    def earliest_offset(self, partition: Partition) -> int: ...

    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Leaves out a partition that has no leader just now."""

    def confirm_end(self, partition: Partition, at_most: int) -> None:
        """Fail if the partition may end later than that. `end_offsets` may have asked a former leader."""

    def start(self, partition: Partition, offset: int) -> None:
        """Deliver from `offset`, and nothing that was fetched before this call."""

    def stop(self, partition: Partition) -> None: ...

    def poll(self) -> dict[Partition, Batch]: ...

    def new_checkpoints(self) -> Iterable[bytes]:
        """The checkpoints topic's values, from where the last call stopped to its present end."""

    def publish_checkpoint(self, origin: str, note: str) -> None: ...


class Group(Protocol):
    """Shares out partitions. Two sealers may still have one at once: the commit protocol settles that."""

    def assignment(self) -> Collection[Partition]: ...

    def report(self, partition: Partition, sealed_to: int) -> None:
        """For lag tools only. The sealer never reads this back."""


@dataclass(frozen=True)
class Notice:
    """Something a security team must hear of. Notices with one kind and identity are one alert."""

    kind: str
    identity: str
    message: str
    details: Mapping[str, str | int]


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()
