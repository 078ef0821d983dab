"""Finds consumers that are stopped or behind, and records that Kafka may delete before they are sealed."""

import time
from collections.abc import Iterator, Sequence

from sealtrail.doctor.result import CheckResult, failed, warning
from sealtrail.monitoring.progress import GroupStatus, PartitionStatus, duration
from sealtrail.settings.sections import SealerSettings

# The check fails once an unsealed record has less than this share of the topic's retention left.
MIN_RETENTION_LEFT = 0.25
BEHIND_SECONDS = 300


def sealer_problems(
    partitions: Sequence[PartitionStatus], running: bool, settings: SealerSettings
) -> Iterator[CheckResult]:
    if not running:
        yield warning("sealer", "No sealer is running.", "Start `sealtrail seal`.")
    if lost := [entry for entry in partitions if entry.backlog.deleted]:
        yield failed(
            "sealer",
            f"Kafka has deleted {sum(entry.backlog.deleted for entry in lost):,} offsets that are in no "
            f"manifest, first in {lost[0].partition}.",
            "Run `sealtrail seal --once`, to seal the rest and declare the loss. Then raise retention.ms.",
        )
    waiting = [entry for entry in partitions if entry.backlog.records and not entry.backlog.deleted]
    if not waiting:
        return
    now = time.time()
    worst = max(
        waiting, key=lambda entry: entry.backlog.age_seconds(now) / max(entry.retention_seconds, 1e-3)
    )
    age = worst.backlog.age_seconds(now)
    oldest = f"The oldest unsealed record of {worst.partition} is {duration(age)} old."
    if worst.seconds_to_loss < MIN_RETENTION_LEFT * worst.retention_seconds:
        problem = f"{oldest} Kafka may delete it in {duration(worst.seconds_to_loss)}."
        yield failed(
            "sealer", problem, "Raise the topic's retention.ms now, and run `sealtrail seal --once`."
        )
    elif age > settings.period_seconds + settings.grace_seconds + BEHIND_SECONDS:
        yield warning("sealer", oldest, "Read the sealers' logs. If they are only slow, start more.")


def group_problems(groups: Sequence[GroupStatus]) -> Iterator[CheckResult]:
    for kind in ("detect", "forward"):
        if stopped := [entry for entry in groups if entry.job.startswith(kind) and not entry.running]:
            problem = (
                f"Not running: {', '.join(entry.job for entry in stopped)}. "
                f"Records that wait: {max(entry.lag.records for entry in stopped):,}."
            )
            retire = ", or delete the group of a retired destination" if kind == "forward" else ""
            yield warning("groups", problem, f"Start `sealtrail {kind}`{retire}.")
    for entry in groups:
        if entry.running and entry.lag.seconds > BEHIND_SECONDS:
            problem = (
                f"{entry.job} is {entry.lag.records:,} records and {duration(entry.lag.seconds)} behind."
            )
            yield warning("groups", problem, "Read its log. If it is only slow, start more of it.")
