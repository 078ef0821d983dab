"""How far the sealers and the other consumer groups have come, seen from outside them."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from sealtrail.archive import Manifests, Store
from sealtrail.base.partition import Partition
from sealtrail.chain.checkpoint import Checkpoint, parse_checkpoint
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import Manifest, SignedManifest
from sealtrail.kafka import LagReader
from sealtrail.kafka.lag import Backlog, Lag, deletes_sooner, retention_seconds
from sealtrail.monitoring.watches import SEALER
from sealtrail.sealer.kafka import KafkaSource, sealed_topics
from sealtrail.sealer.published import PublishedCheckpoints
from sealtrail.settings.topics import PIPELINE, RULES, SIGMA

PARALLEL_READS = 8
Heads = Mapping[Partition, SignedManifest | None]


@dataclass(frozen=True)
class PartitionStatus:
    partition: Partition
    head: Manifest | None
    backlog: Backlog
    retention_seconds: float
    deletes_sooner: bool = False

    @property
    def seconds_to_loss(self) -> float:
        return self.backlog.seconds_to_loss(self.retention_seconds, time.time())


@dataclass(frozen=True)
class GroupStatus:
    job: str
    running: bool
    lag: Lag


def sealed_partitions(client: LagReader) -> list[Partition]:
    return client.partitions(*client.in_use(sealed_topics(client.kafka)))


def read_heads(store: Store, keyring: Keyring, partitions: Collection[Partition]) -> Heads:
    def head(partition: Partition) -> SignedManifest | None:
        return Manifests(store, partition, keyring).head()

    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        return dict(zip(partitions, pool.map(head, partitions), strict=True))


def partition_statuses(client: LagReader, heads: Heads | None) -> list[PartitionStatus]:
    """Manifests say what is sealed. Without them it uses the sealers' group offsets, which may trail."""
    configs = client.configs(client.in_use(sealed_topics(client.kafka)))
    manifests = {partition: signed.manifest for partition, signed in (heads or {}).items() if signed}
    if heads is None:
        positions = client.positions(SEALER, sealed_partitions(client))
    else:
        ids = {topic: client.topic_id(topic) for topic in configs}
        # Offsets from before a topic was made anew mean nothing in it.
        positions = dict.fromkeys(heads) | {
            partition: manifest.offsets.end
            for partition, manifest in manifests.items()
            if manifest.log.topic_id == ids.get(partition.topic)
        }
    return [
        PartitionStatus(
            partition, manifests.get(partition), backlog, retention_seconds(config), deletes_sooner(config)
        )
        for partition, backlog in client.backlogs(SEALER, positions).items()
        for config in [configs[partition.topic]]
    ]


def newest_checkpoints(client: LagReader, keyring: Keyring, heads: Heads) -> dict[Partition, Checkpoint]:
    """For each partition, the checkpoint of its last manifest, or a later one that was published."""
    published = PublishedCheckpoints()
    with closing(KafkaSource(client.kafka)) as source:
        published.take(source.new_checkpoints(), keyring)
    found = [
        *(parse_checkpoint(signed.note.text) for signed in heads.values() if signed),
        *(entry.checkpoint for entry in published.newest.values()),
    ]
    found.sort(key=lambda checkpoint: (checkpoint.log.generation, checkpoint.size))
    return {Partition(checkpoint.log.topic, checkpoint.log.partition): checkpoint for checkpoint in found}


def group_statuses(client: LagReader, groups: Mapping[str, bool]) -> list[GroupStatus]:
    """Every built-in rule, whether or not it ever ran. Sigma rules and forwarders, if they have a group."""
    topics = client.topics
    jobs = {f"detect.{rule}": topics.all_events for rule in (*RULES, PIPELINE)}
    if (sigma := f"detect.{SIGMA}") in groups:
        jobs[sigma] = topics.all_events
    for job in sorted(job for job in groups if job.startswith("forward.")):
        jobs[job] = topics.alerts_and_sigma if job.endswith(".alerts") else topics.all_events
    return [GroupStatus(job, groups.get(job, False), client.lag(job, read)) for job, read in jobs.items()]


def duration(seconds: float) -> str:
    if seconds == float("inf"):
        return "for ever"
    unit, size = next(
        ((u, s) for u, s in (("d", 86_400), ("h", 3600), ("min", 60)) if seconds >= s), ("s", 1)
    )
    return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
