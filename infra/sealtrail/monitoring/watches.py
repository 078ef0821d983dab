"""The figures of sealers, detectors and forwarders.

Each watch has its own Kafka clients and thread, so its figures move on while the part that it watches hangs.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

from sealtrail.base.partition import Partition
from sealtrail.errors import SealtrailError
from sealtrail.kafka import LagReader
from sealtrail.kafka.admin import TopicConfig
from sealtrail.kafka.lag import Backlog, deletes_sooner, retention_seconds
from sealtrail.monitoring.metrics import Metric, Sample
from sealtrail.monitoring.monitor import Heartbeat, Loop, Monitor
from sealtrail.sealer import Sealer
from sealtrail.sealer.kafka import sealed_topics
from sealtrail.settings.sections import KafkaSettings, Settings

SEALER = "sealer"


class SealerWatch:
    def __init__(self, monitor: Monitor, settings: Settings) -> None:
        self._kafka = settings.kafka
        self._open_client = cache(partial(LagReader, settings.kafka))
        self.heartbeat = Heartbeat()
        self._period_seconds = settings.sealer.period_seconds
        self._records_read = 0
        self._sealed_to: Mapping[Partition, int | None] = {}
        self._noticed_at: dict[str, float] = {}
        self._topics: Mapping[str, tuple[TopicConfig, int]] = {}
        self._backlogs: Mapping[Partition, Backlog] = {}
        monitor.add(SEALER, self.heartbeat, self._samples, self._probe)

    def stepped(self, sealer: Sealer, problems: Iterable[SealtrailError] = ()) -> None:
        """Call from the sealer's thread, the only one that may look into it."""
        self._records_read = sealer.records_read
        self._sealed_to = dict(sealer.sealed_to)
        self.heartbeat.beat(next(iter([*sealer.errors, *problems]), ""))

    def noticed(self, kind: str) -> None:
        self._noticed_at[kind] = time.time()

    def _probe(self) -> None:
        client = self._open_client()
        with client.wrap_errors("measuring what is not yet sealed"):
            configs = client.configs(client.in_use(sealed_topics(self._kafka)))
            found = {topic: (config, len(client.partitions(topic))) for topic, config in configs.items()}
            self._topics = {**self._topics, **found}
            own = {p: at for p, at in self._sealed_to.items() if p.topic in configs}
            # A sealer that started during an outage of S3 has read no manifest. The group's offset trails it.
            unknown = [partition for partition, at in own.items() if at is None]
            self._backlogs = client.backlogs(SEALER, own | client.positions(SEALER, unknown))

    def _samples(self) -> Iterator[Sample]:
        backlogs, topics, now = self._backlogs, self._topics, time.time()
        yield Metric.RECORDS_TOTAL.at(self._records_read, part=SEALER)
        yield Metric.SEALER_PERIOD_SECONDS.at(self._period_seconds)
        for kind, moment in self._noticed_at.copy().items():
            yield Metric.SEALER_FINDING_TIMESTAMP_SECONDS.at(moment, kind=kind)
        for topic, (config, partition_count) in topics.items():
            yield Metric.TOPIC_PARTITIONS.at(partition_count, topic=topic)
            yield Metric.TOPIC_RETENTION_SECONDS.at(retention_seconds(config), topic=topic)
            yield Metric.TOPIC_UNSAFE.at(deletes_sooner(config), topic=topic)
        for (topic, number), backlog in backlogs.items():
            left = backlog.seconds_to_loss(retention_seconds(topics[topic][0]), now)
            yield Metric.TIME_TO_LOSS_SECONDS.at(left, topic=topic, partition=number)
            yield Metric.UNSEALED_RECORDS.at(backlog.records, topic=topic, partition=number)
            yield Metric.UNSEALED_AGE_SECONDS.at(backlog.age_seconds(now), topic=topic, partition=number)


def watch_group(
    monitor: Monitor,
    kafka: KafkaSettings,
    job: str,
    topics: Sequence[str],
    member: Loop,
    counts: Callable[[], Mapping[Metric, int]],
) -> None:
    """Report on a member of the group for `job`. The lag is the whole group's; `counts` are its own."""
    open_client = cache(partial(LagReader, kafka))
    lag: dict[Metric, float] = {}

    def probe() -> None:
        try:
            with (client := open_client()).wrap_errors(f"measuring the lag of {job}"):
                records, seconds = client.lag(job, topics)
        except Exception:
            lag.clear()  # an old figure would pass for a current one
            raise
        lag.update({Metric.LAG_RECORDS: records, Metric.LAG_SECONDS: seconds})

    def samples() -> list[Sample]:
        return [metric.at(value, part=job) for metric, value in {**counts(), **lag}.items()]

    monitor.add(job, member, samples, probe)
