"""Reads the records that Kafka holds and an archive does not hold yet. Nothing vouches for them."""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from sealtrail.base.partition import Partition
from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.links import Record
from sealtrail.chain.note import parse_note
from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.events.codec import decode
from sealtrail.holds.register import list_holds
from sealtrail.reader.archive import Archive
from sealtrail.sealer.interfaces import RecordSource
from sealtrail.sealer.kafka import KafkaSource, sealed_topics
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics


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


def refuse_wrong_archive(archive: Archive, kafka: KafkaSettings) -> None:
    """An archive with no manifest of these topics is either new, or the wrong one. Kafka shows which.

    It counts as new only if Kafka still has every record, and knows of no manifest or hold that it lacks.
    """
    topics = sealed_topics(kafka)
    if any(partition.topic in topics for partition in archive.heads):
        return
    with closing(KafkaSource(kafka)) as source:
        partitions = [p for topic in topics if source.describe(topic) for p in source.partitions(topic)]
        if any(map(_is_of_a_manifest, source.new_checkpoints())):
            sign = "a sealer has published one"
        elif any(map(source.earliest_offset, partitions)):
            sign = "Kafka has already deleted old records"
        elif _cases_placed(archive, source, kafka) - {h.case.casefold() for h in list_holds(archive.store)}:
            sign = "the control topic shows a legal hold that is not there either"
        else:
            return
    raise ConfigError(
        f"{archive.store.location} has no manifest of this deployment, though {sign}. The archive and its "
        "holds were not searched, so nothing was erased.",
        fix="Check archive.bucket and archive.prefix. If they are right, run `sealtrail seal --once` first.",
    )


def _is_of_a_manifest(checkpoint: bytes) -> bool:
    """A sealer also publishes live checkpoints, before it has written anything."""
    with suppress(FormatError, UnicodeDecodeError):
        return parse_checkpoint(parse_note(checkpoint.decode()).text).sequence is not None
    return False


def _cases_placed(archive: Archive, source: RecordSource, kafka: KafkaSettings) -> set[str]:
    cases, control = set(), Topics(kafka.topic_prefix).control
    for _, record in unsealed_records(archive, source, [control], kafka.timeout_seconds):
        with suppress(FormatError, ValueError, LookupError, TypeError):  # not written by `hold place`
            if (event := decode(record.value or b""))["action"] == "hold_placed":
                cases.add(str(json.loads(event["details"])["case"]).casefold())
    return cases


def _unreadable(partition: Partition) -> UnavailableError:
    return UnavailableError(
        f"Kafka does not deliver {partition}.", fix="Check its brokers, and that you may read the topic."
    )
