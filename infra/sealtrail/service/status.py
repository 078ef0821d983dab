"""How far the sealers, detectors and forwarders have come."""

import math
import time

import msgspec

from sealtrail.archive.s3 import S3Store
from sealtrail.base.times import format_time
from sealtrail.chain.checkpoint import Checkpoint
from sealtrail.errors import UnavailableError
from sealtrail.kafka import LagReader
from sealtrail.monitoring import progress
from sealtrail.monitoring.progress import PartitionStatus, duration
from sealtrail.monitoring.watches import SEALER
from sealtrail.service.anchor_status import AnchorStatus, read_anchor_status
from sealtrail.service.archive import trusted_keys
from sealtrail.service.deployment import Deployment
from sealtrail.service.policy_status import PolicyStatus, read_policy_status

__all__ = ["SEALER", "GroupRow", "PartitionRow", "Status", "duration", "read_status"]


class SealedPeriod(msgspec.Struct):
    start: str
    end: str
    closed: bool
    manifest: str


class NewestCheckpoint(msgspec.Struct):
    origin: str
    size: int
    root: str


class PartitionRow(msgspec.Struct):
    topic: str
    partition: int
    end_offset: int
    lag_records: int
    lag_seconds: float
    deleted_unsealed: int
    time_to_loss_seconds: float | None  # None if the topic keeps its records for ever
    last_sealed: SealedPeriod | None
    checkpoint: NewestCheckpoint | None


class GroupRow(msgspec.Struct):
    name: str
    running: bool
    lag_records: int
    lag_seconds: float


class Status(msgspec.Struct):
    sealer_running: bool
    archive_read: bool
    partitions: list[PartitionRow]
    groups: list[GroupRow]
    anchoring: AnchorStatus | None = None
    policy: PolicyStatus | None = None


def read_status(deployment: Deployment) -> tuple[Status, UnavailableError | None]:
    """If the bucket cannot be read, the status has what Kafka knows, and comes with the bucket's error."""
    settings = deployment.settings
    kafka, store, keyring = LagReader(settings.kafka), S3Store(settings.archive), trusted_keys(deployment)
    heads = store_error = anchoring = None
    with kafka.wrap_errors("measuring the lag"):
        sealed = progress.sealed_partitions(kafka)
        try:
            heads = progress.read_heads(store, keyring, sealed)
            anchoring = read_anchor_status(deployment, store, keyring, heads)
        except UnavailableError as error:
            store_error = error
        checkpoints = progress.newest_checkpoints(kafka, keyring, heads or {})
        partitions = progress.partition_statuses(kafka, heads)
        running = kafka.groups()
        groups = progress.group_statuses(kafka, running)
        policy = read_policy_status(kafka, deployment.settings)
    for topic in sorted({entry.partition.topic for entry in partitions if entry.deletes_sooner}):
        deployment.warn(
            f"The settings of {topic} can delete records before their time to loss. Run `sealtrail doctor`."
        )
    status = Status(
        sealer_running=running.get(SEALER, False),
        archive_read=heads is not None,
        partitions=[_partition_row(entry, checkpoints.get(entry.partition)) for entry in partitions],
        groups=[GroupRow(one.job, one.running, one.lag.records, round(one.lag.seconds, 1)) for one in groups],
        anchoring=anchoring,
        policy=policy,
    )
    return status, store_error


def _partition_row(entry: PartitionStatus, checkpoint: Checkpoint | None) -> PartitionRow:
    backlog, left, last_sealed, newest = entry.backlog, entry.seconds_to_loss, None, None
    if head := entry.head:
        start, end = head.period.start, head.period.end
        last_sealed = SealedPeriod(format_time(start), format_time(end), head.covered_until >= end, head.key)
    if checkpoint:
        newest = NewestCheckpoint(checkpoint.log.origin, checkpoint.size, checkpoint.root.hex())
    return PartitionRow(
        topic=entry.partition.topic,
        partition=entry.partition.number,
        end_offset=backlog.end_offset,
        lag_records=backlog.records,
        lag_seconds=round(backlog.age_seconds(time.time()), 1),
        deleted_unsealed=backlog.deleted,
        time_to_loss_seconds=None if math.isinf(left) else round(left, 1),
        last_sealed=last_sealed,
        checkpoint=newest,
    )
