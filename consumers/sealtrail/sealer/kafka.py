"""The sealer's RecordSource and Group, on a real Kafka."""

import logging
from collections.abc import Collection, Iterator

from sealtrail.base.partition import Partition
from sealtrail.chain.manifest import Content
from sealtrail.errors import UnavailableError
from sealtrail.kafka import Batch, Reader
from sealtrail.kafka.admin import Admin, MissingTopicError, id_of, refusing_settings
from sealtrail.kafka.member import Member
from sealtrail.kafka.publisher import Publisher
from sealtrail.kafka.reader import BEGINNING, POLL_SECONDS
from sealtrail.kafka_client import kafka_unavailable
from sealtrail.sealer.interfaces import TopicState
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

BATCH_RECORDS = 4000

log = logging.getLogger(__name__)


def sealed_topics(kafka: KafkaSettings) -> dict[str, Content]:
    """The optional topics are among them. `Admin.in_use` leaves out those that a deployment lacks."""
    topics = Topics(kafka.topic_prefix)
    return {
        **dict.fromkeys(topics.all_events, "events"),
        topics.control: "control",
        **dict.fromkeys(topics.alerts_and_sigma, "alerts"),
    }


class KafkaSource:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._timeout = kafka.timeout_seconds
        self._contents = sealed_topics(kafka)
        self._checkpoints_topic = Topics(kafka.topic_prefix).checkpoints
        self._checkpoints_read: dict[Partition, int] = {}
        self._cluster_ids: dict[str, str] = {}
        self._publisher = Publisher(kafka, streaming=True)
        self.admin = Admin(kafka)
        with refusing_settings():
            self._readers = {committed: self._open_reader(committed) for committed in (False, True)}

    def _open_reader(self, committed_only: bool) -> Reader:
        group = Topics(self._kafka.topic_prefix).group("sealer")
        return Reader(self._kafka, group=group, committed_only=committed_only, batch_records=BATCH_RECORDS)

    def _committed_only(self, partition: Partition) -> bool:
        return self._contents.get(partition.topic) == "alerts"

    def describe(self, topic: str) -> TopicState | None:
        with self.admin.wrap_errors(f"describing {topic}"):
            try:
                found = self.admin.describe(topic)
            except MissingTopicError:
                return None
            if (settings := self.admin.configs([topic]).get(topic)) is None:
                return None
            if (topic_id := id_of(found)) not in self._cluster_ids:
                cluster = self.admin.client.describe_cluster(request_timeout=self._timeout).result()
                self._cluster_ids[topic_id] = cluster.cluster_id
        return TopicState(
            self._cluster_ids[topic_id],
            topic_id,
            len(found.partitions),
            settings["cleanup.policy"],
            settings["message.timestamp.type"],
        )

    def partitions(self, topic: str) -> list[Partition]:
        with self.admin.wrap_errors(f"describing {topic}"):
            return self.admin.partitions(topic)

    def earliest_offset(self, partition: Partition) -> int:
        with self.admin.wrap_errors(f"asking where {partition} starts"):
            return self.admin.starts([partition])[partition]

    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        with self.admin.wrap_errors("asking where partitions end"):
            return self.admin.ends_with_leader(partitions, self._committed_only)

    def confirm_end(self, partition: Partition, at_most: int) -> None:
        with self.admin.wrap_errors(f"confirming where {partition} ends"):
            self.admin.confirm_end(partition, at_most, committed_only=self._committed_only(partition))

    def start(self, partition: Partition, offset: int) -> None:
        self._readers[self._committed_only(partition)].start(partition, offset)

    def stop(self, partition: Partition) -> None:
        self._readers[self._committed_only(partition)].stop(partition)

    def poll(self) -> dict[Partition, Batch]:
        batches = self._readers[False].poll(POLL_SECONDS) | self._readers[True].poll(0)
        # Serves delivery reports, and empties the queues of clients that are never otherwise polled.
        self._publisher.poll()
        self.admin.client.poll(0)
        return batches

    def new_checkpoints(self) -> Iterator[bytes]:
        self._publisher.flush()
        partitions = self.partitions(self._checkpoints_topic)
        ends = self.end_offsets(partitions)
        if len(ends) < len(partitions):
            raise kafka_unavailable(self._kafka, "reading checkpoints", "a partition has no leader")
        starts = {
            partition: read if 0 < read < end else BEGINNING
            for partition, end in ends.items()
            if (read := self._checkpoints_read.get(partition, 0)) != end
        }
        if not starts:
            return
        try:
            with self.admin.wrap_errors("reading checkpoints"), self._open_reader(False) as reader:
                for _, records in reader.read_range(starts, ends):
                    yield from filter(None, records.values)
        except UnavailableError:
            self._checkpoints_read.clear()  # the offset may have been deleted, so the next call starts over
            raise
        self._checkpoints_read = ends

    def publish_checkpoint(self, origin: str, note: str) -> None:
        self.publish(self._checkpoints_topic, origin, note.encode())

    def publish(self, topic: str, key: str, value: bytes, *, wait: bool = False) -> None:
        """A failure is logged and stops nothing: the archive holds the same facts."""
        self._publisher.publish(topic, key, value)
        if wait:
            self._publisher.flush()

    def close(self) -> None:
        self._publisher.flush()
        for reader in self._readers.values():
            reader.close()


_GROUP_TUNING = {
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,  # how soon an added partition is seen
}


class KafkaGroup:
    """Shares partitions among sealers. With `only`, it joins no group and takes those partitions."""

    def __init__(self, kafka: KafkaSettings, topics: list[str], only: Collection[Partition] = ()) -> None:
        self._assignment = dict.fromkeys(only)
        self._last_error = ""
        # A revocation changes nothing by itself: partitions that come straight back keep their open segments.
        self._member = Member(
            kafka,
            Topics(kafka.topic_prefix).group("sealer"),
            [] if only else topics,
            _GROUP_TUNING,
            self._assigned,
            fixed={"partition.assignment.strategy": "range"},
        )

    def _assigned(self, partitions: list[Partition]) -> None:
        self._assignment = dict.fromkeys(partitions)

    def subscribe(self, topics: list[str]) -> None:
        self._member.subscribe(topics)

    def assignment(self) -> Collection[Partition]:
        if error := self._member.poll(0):
            if error.str() != self._last_error:
                log.warning("The sealers' group reports: %s. Check its topics and ACLs.", error.str())
            self._last_error = error.str()
        return self._assignment

    def report(self, partition: Partition, sealed_to: int) -> None:
        self._member.report({partition: sealed_to})

    def close(self) -> None:
        self._member.close()
