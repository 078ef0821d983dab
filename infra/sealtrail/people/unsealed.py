"""Compares Kafka with an archive: which records are not sealed yet, and whether it is the right archive."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from sealtrail.base.partition import Partition
from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.links import Record
from sealtrail.chain.note import parse_note
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import decode
from sealtrail.holds import HoldRegister
from sealtrail.kafka import Reader
from sealtrail.kafka.admin import Admin, MissingTopicError, timed_out
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader import Archive
from sealtrail.sealer.kafka import sealed_topics
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

POLL_SECONDS = 1


def unsealed_records(
    archive: Archive, kafka: KafkaSettings, topics: Collection[str]
) -> Iterator[tuple[Partition, Record]]:
    """Reads to where each partition ends now. Raises UnavailableError unless all of that is delivered."""
    admin, names = Admin(kafka), Topics(kafka.topic_prefix)
    with admin.wrap_errors("reading what is not sealed yet"):
        topic_ids = _topic_ids(admin, topics)
        sealed = {partition.topic for partition in archive.heads}
        for topic in sealed.intersection(topics).difference(topic_ids):
            with suppress(MissingTopicError):
                admin.describe(topic)  # raises Kafka's refusal: the topic is in use, and was not searched
        partitions = admin.partitions(*topic_ids)
        # As in the sealer, only the alerts' topics are read without their uncommitted records.
        transactional = {partition for partition in partitions if partition.topic in names.alerts_and_sigma}
        ends = admin.ends_with_leader(partitions, transactional.__contains__)
        if len(ends) < len(partitions):
            raise timed_out("a partition has no leader")
        starts = admin.starts(partitions)
        for partition in partitions:
            head = archive.heads.get(partition)
            if head and head.manifest.log.topic_id == topic_ids[partition.topic]:
                starts[partition] = max(starts[partition], head.manifest.offsets.end)
        for committed_only in (False, True):
            unread = {
                p: n for p, n in starts.items() if n < ends[p] and (p in transactional) == committed_only
            }
            if unread:
                with Reader(kafka, group=names.group("sealer"), committed_only=committed_only) as reader:
                    for partition, records in reader.read_range(unread, ends):
                        yield from ((partition, record) for record in records)


def unsealed_acts(archive: Archive, kafka: KafkaSettings, action: str) -> list[RecordedAct]:
    """The events of the control topic that hold this word."""
    admin, acts = Admin(kafka), []
    with admin.wrap_errors("looking up the control topic"):
        topic_id = admin.topic_id(admin.topics.control)
    for _, record in unsealed_records(archive, kafka, [admin.topics.control]):
        if action.encode() in (record.value or b""):
            with suppress(FormatError):
                acts.append(RecordedAct(decode(record.value or b""), record.time_ms, topic_id))
    return acts


def wait_until_sealed(archive: Archive, offsets: Mapping[Partition, int], seconds: float) -> bool:
    """Whether a sealer got past these offsets in time."""
    deadline = time.monotonic() + seconds
    for partition, offset in offsets.items():
        while not ((head := archive.chain(partition).head()) and head.manifest.offsets.end > offset):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
    return True


def refuse_wrong_archive(archive: Archive, kafka: KafkaSettings) -> None:
    """An archive with no manifest of these topics is either new, or the wrong one. Kafka shows which.

    It counts as new only if Kafka still has every record, and knows of no manifest or hold that it lacks.
    """
    topics = sealed_topics(kafka)
    if any(partition.topic in topics for partition in archive.heads):
        return
    admin, names = Admin(kafka), Topics(kafka.topic_prefix)
    with admin.wrap_errors("asking whether the archive can be new"):
        starts = admin.starts(admin.partitions(*_topic_ids(admin, topics)))

    def values(topic: str) -> Iterator[bytes]:
        return (record.value or b"" for _, record in unsealed_records(archive, kafka, [topic]))

    if any(starts.values()):
        sign = "Kafka has already deleted old records"
    elif any(map(_is_of_a_manifest, values(names.checkpoints))):
        sign = "a sealer has published one"
    elif set(_cases_placed(values(names.control))) - {
        h.case.casefold() for h in HoldRegister(archive.store).holds()
    }:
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


def _cases_placed(control_events: Iterable[bytes]) -> Iterator[str]:
    for value in control_events:
        with suppress(FormatError, ValueError, LookupError, TypeError):  # not written by `hold place`
            if (event := decode(value))["action"] == "hold_placed":
                yield str(json.loads(event["details"])["case"]).casefold()


def _topic_ids(admin: Admin, topics: Collection[str]) -> dict[str, str]:
    """Leaves out a topic that does not exist, and an optional one that this login cannot see."""
    ids = {}
    for topic in admin.in_use(topics):
        with suppress(MissingTopicError):
            ids[topic] = admin.topic_id(topic)
    return ids
