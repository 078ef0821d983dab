"""Refuses the erasure of a person whose events are under a hold, and also where that cannot be told."""

import re
import time
from collections.abc import Collection, Iterator

from sealtrail.auditor.holds.register import Hold
from sealtrail.auditor.reader import Archive
from sealtrail.chain.links import Record
from sealtrail.chain.names import Partition
from sealtrail.errors import SealtrailError, UnavailableError
from sealtrail.sealer.ports import Source


def refuse_if_held(
    holds: Collection[Hold],
    pseudonyms: Collection[str],
    archive: Archive,
    kafka: Source,
    partitions: Collection[Partition],
    patience_seconds: float,
) -> None:
    """Raw records are searched, so a re-sent copy or one that does not decode counts too.

    `archive` must be freshly opened: whatever its report finds is taken to lie in a held range.
    """
    wanted = re.compile("|".join(map(re.escape, pseudonyms)).encode())

    def check(record: Record) -> None:
        if wanted.search(record.value or b"") and (
            held := [h for h in holds if h.span.holds(record.time_ms)]
        ):
            cases = ", ".join(sorted({hold.case for hold in held}))
            raise SealtrailError(
                f"This person's events are under the legal hold of {cases}, so nothing was erased. Erase "
                "once `sealtrail hold release` has ended it."
            )

    for hold in {hold.span: hold for hold in holds}.values():
        for sealed in archive.manifests("events", hold.span):
            for entry in archive.records(sealed):
                check(entry.record)
        if archive.report.verdict == "tampered":
            raise SealtrailError(
                f"Part of what {hold.case} holds does not verify, and may hold this person's events, so "
                "nothing was erased. Run `sealtrail verify`."
            )
    behind = [partition for partition in partitions if _reaches_past_sealed(holds, archive, partition)]
    for record in _unsealed(archive, kafka, behind, patience_seconds) if behind else ():
        check(record)


def _reaches_past_sealed(holds: Collection[Hold], archive: Archive, partition: Partition) -> bool:
    head = archive.heads.get(partition)
    return any(not head or not h.span.until or h.span.until > head.manifest.covered_until for h in holds)


def _unsealed(
    archive: Archive, kafka: Source, partitions: Collection[Partition], patience_seconds: float
) -> Iterator[Record]:
    ends, unread = kafka.end_offsets(partitions), set()
    topics = {name: kafka.describe(name) for name in {partition.topic for partition in partitions}}
    for partition in partitions:
        if partition not in ends:
            raise _unreadable(partition)
        start, head, topic = (
            kafka.earliest_offset(partition),
            archive.heads.get(partition),
            topics[partition.topic],
        )
        if head and topic and head.manifest.log.topic_id == topic.topic_id:
            start = max(start, head.manifest.offsets.end)
        if start < ends[partition]:
            kafka.start(partition, start)
            unread.add(partition)
    deadline = time.monotonic() + patience_seconds
    while unread:
        for partition, batch in kafka.poll().items():
            yield from batch.records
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
        f"A hold covers events that are not sealed yet, and Kafka does not deliver those of {partition}, so "
        "nothing was erased. Check its brokers, and that you may read the topic."
    )
