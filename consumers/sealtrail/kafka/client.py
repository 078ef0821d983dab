"""The simple things that a job does in Kafka: read whole topics, write one record, ask the broker's time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from confluent_kafka import (
    KafkaException,
    Message,
    murmur2,
)

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Records
from sealtrail.kafka.admin import Admin, MissingTopicError
from sealtrail.kafka.optional import TopicWatch
from sealtrail.kafka.publisher import Publisher
from sealtrail.kafka.reader import BEGINNING, Reader
from sealtrail.kafka.transactions import ABORT_SECONDS
from sealtrail.ocsf.alert import Notice
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import PIPELINE


class KafkaClient(Admin):
    def __init__(self, kafka: KafkaSettings) -> None:
        super().__init__(kafka)
        self._publisher = Publisher(kafka, streaming=False)

    def broker_time_ms(self) -> int:
        """The time that a broker stamps on a record now. The local clock may differ."""
        return self.append(self.topics.detector_state, b"clock", b"").timestamp()[1]

    def notify(self, notice: Notice) -> None:
        """Publish an alert about the pipeline, outside any transaction."""
        uid, alert = notice
        self.append(self.topics.alerts(PIPELINE), uid.encode(), alert)

    def append(self, topic: str, key: bytes | None, value: bytes) -> Message:
        """Write one record outside any transaction, and wait for the broker's answer."""
        return self._publisher.append(topic, key, value)

    def read_topics(
        self, topics: Iterable[str], *, group: str, follow: bool = False
    ) -> Iterator[tuple[Partition, Records] | None]:
        """Yield the committed records of whole topics, up to all that was written before this call.

        It waits for a transaction that was open then. With `follow` it never ends, and yields None in pauses.
        An optional topic is read if it is in use, and with `follow` also from when it appears.
        """
        watch = TopicWatch(self, topics)
        watch.refresh()
        partitions = self.partitions(*watch.in_use)
        starts, ends = self.starts(partitions), self.ends(partitions)
        if not follow and starts == ends:
            return
        with Reader(self.kafka, group=group, committed_only=True) as reader:
            if not follow:
                yield from reader.read_range(starts, ends, ABORT_SECONDS)
                return
            while True:
                for batches in reader.follow(starts):
                    for partition, batch in batches.items():
                        starts[partition] = batch.read_to
                        yield partition, batch.records
                    if not batches:
                        yield None
                        if added := self._added_partitions(watch, starts):
                            starts |= dict.fromkeys(added, BEGINNING)
                            break

    def _added_partitions(self, watch: TopicWatch, known: Iterable[Partition]) -> list[Partition]:
        """A follower outlasts an outage of Kafka, so a failure only puts the question off."""
        read = {partition.topic for partition in known}
        with suppress(KafkaException, MissingTopicError):
            if not read.issuperset(watch.topics):
                watch.refresh()
            return self.partitions(*(topic for topic in watch.in_use if topic not in read))
        self.renew()
        return []


def partition_of(agent_id: str, partition_count: int) -> int:
    """The partition to which recorders, and Java clients, send this agent's events."""
    return murmur2(agent_id.encode(), partition_count)
