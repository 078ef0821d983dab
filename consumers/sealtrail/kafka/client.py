"""The simple things that a job does in Kafka: read whole topics, write one record, ask the broker's time."""

from collections.abc import Iterable, Iterator

from confluent_kafka import (
    Message,
    murmur2,
)

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Records
from sealtrail.kafka.admin import Admin
from sealtrail.kafka.publisher import Publisher
from sealtrail.kafka.reader import Reader
from sealtrail.kafka.transactions import ABORT_SECONDS
from sealtrail.ocsf.alert import Notice
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import PIPELINE, Topics


class KafkaClient(Admin):
    def __init__(self, kafka: KafkaSettings) -> None:
        super().__init__(kafka)
        self.topics = Topics(kafka.topic_prefix)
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
        """
        partitions = self.partitions(*topics)
        starts, ends = self.starts(partitions), self.ends(partitions)
        if not follow and starts == ends:
            return
        with Reader(self.kafka, group=group, committed_only=True) as reader:
            if not follow:
                yield from reader.read_range(starts, ends, ABORT_SECONDS)
                return
            for batches in reader.follow(starts):
                yield from ((partition, batch.records) for partition, batch in batches.items())
                if not batches:
                    yield None


def partition_of(agent_id: str, partition_count: int) -> int:
    """The partition to which recorders, and Java clients, send this agent's events."""
    return murmur2(agent_id.encode(), partition_count)
