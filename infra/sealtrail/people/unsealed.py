"""Reads the records that Kafka holds and an archive does not hold yet. Nothing vouches for them."""

import time
from collections.abc import Collection, Iterator

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Record
from sealtrail.errors import UnavailableError
from sealtrail.reader.archive import Archive
from sealtrail.sealer.interfaces import RecordSource


def unsealed_records(
    archive: Archive, kafka: RecordSource, topics: Collection[str], patience_seconds: float
) -> Iterator[tuple[Partition, Record]]:
    """Up to where each partition ends now. Raises UnavailableError unless all of that is delivered."""
    states = {name: state for name in topics if (state := kafka.describe(name))}
    partitions = [Partition(name, n) for name, state in states.items() for n in range(state.partition_count)]
    ends, unread = kafka.end_offsets(partitions) if partitions else {}, set()
    for partition in partitions:
        if partition not in ends:
            raise _unreadable(partition)
        start, head = 0, archive.heads.get(partition)
        if head and head.manifest.log.topic_id == states[partition.topic].topic_id:
            start = head.manifest.offsets.end
        if (
            start < ends[partition]
            and (start := max(start, kafka.earliest_offset(partition))) < ends[partition]
        ):
            kafka.start(partition, start)
            unread.add(partition)
    deadline = time.monotonic() + patience_seconds
    while unread:
        for partition, batch in kafka.poll().items():
            yield from ((partition, record) for record in batch.records)
            if batch.error:
                raise _unreadable(partition)
            deadline = time.monotonic() + patience_seconds
            if batch.read_to >= ends[partition]:
                unread.discard(partition)
                kafka.stop(partition)
        if unread and time.monotonic() > deadline:
            raise _unreadable(min(unread))


def _unreadable(partition: Partition) -> UnavailableError:
    return UnavailableError(
        f"Kafka does not deliver {partition}.", fix="Check its brokers, and that you may read the topic."
    )
