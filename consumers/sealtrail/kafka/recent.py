"""Reads the newest records of some topics, up to a limit."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Records
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka.reader import Reader


class Newest(NamedTuple):
    partition: Partition
    records: Records
    is_cut: bool  # whether the limit left out older records of this partition


def read_newest(
    client: KafkaClient, topics: Iterable[str], since_ms: int, max_records: int
) -> Iterator[Newest]:
    """The records from `since_ms` on. Call it within `wrap_errors`."""
    partitions = client.partitions(*client.in_use(topics))
    firsts, ends = client.starts(partitions), client.ends(partitions)
    with Reader(client.kafka, group=client.topics.group("orders"), committed_only=False) as reader:
        found = {p: reader.offset_at(p, since_ms) for p in partitions if firsts[p] < ends[p]}
        wanted = {partition: offset for partition, offset in found.items() if offset is not None}
        starts, room = {}, max_records
        # The quiet partitions come first, and leave the rest of their share to the busy ones.
        for placed, partition in enumerate(sorted(wanted, key=lambda p: ends[p] - wanted[p])):
            starts[partition] = max(wanted[partition], ends[partition] - room // (len(wanted) - placed))
            room -= max(0, ends[partition] - starts[partition])
        for partition, records in reader.read_range(starts, ends):
            yield Newest(partition, records, starts[partition] > wanted[partition])
