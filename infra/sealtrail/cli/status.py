import math
import time
from collections.abc import Sequence

import click

from sealtrail.archive.s3 import S3Store
from sealtrail.base.times import format_time as when
from sealtrail.chain.checkpoint import Checkpoint
from sealtrail.chain.manifest import Manifest
from sealtrail.cli.options import config_option, current_settings, json_option
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.reading import trusted_keys
from sealtrail.errors import UnavailableError
from sealtrail.kafka.lag import LagReader
from sealtrail.monitoring import progress
from sealtrail.monitoring.progress import GroupStatus, PartitionStatus, duration
from sealtrail.monitoring.watches import SEALER


@click.command("status")
@config_option
@json_option
def command(as_json: bool) -> None:
    """Show each partition's lag, last sealed hour and newest checkpoint, and each detector's lag.

    If the bucket cannot be read, it shows what Kafka knows and exits 4.
    """
    settings = current_settings()
    survey, store, keyring = LagReader(settings.kafka), S3Store(settings.archive), trusted_keys((), settings)
    heads = store_error = None
    with survey.doing("measuring the lag"):
        sealed = progress.sealed_partitions(survey)
        try:
            heads = progress.read_heads(store, keyring, sealed)
        except UnavailableError as error:
            store_error = error
        found = progress.newest_checkpoints(survey, keyring, heads or {})
        partitions = [(entry, found.get(entry.partition)) for entry in progress.sealing(survey, heads)]
        groups = survey.groups()
        readings = progress.readings(survey, groups)
    if as_json:
        print_json(
            {
                "sealer_running": groups.get(SEALER, False),
                "archive_read": heads is not None,
                "partitions": [_partition_as_json(*entry) for entry in partitions],
                "groups": [_reading_as_json(reading) for reading in readings],
            }
        )
    else:
        titles = ("PARTITION", "UNSEALED", "OLDEST", "TIME TO LOSS", "LAST SEALED (UTC)", "CHECKPOINT")
        _table(titles, [_partition_row(*entry, "never" if heads else "unknown") for entry in partitions])
        say()
        sealer = (SEALER, _state(groups.get(SEALER, False)), "", "")
        _table(("GROUP", "STATE", "LAG", "OLDEST"), [sealer, *map(_reading_row, readings)])
    for topic in sorted({entry.partition.topic for entry, _ in partitions if entry.deletes_sooner}):
        warn(f"The settings of {topic} can delete records before their time to loss. Run `sealtrail doctor`.")
    if store_error:
        raise UnavailableError(f"{store_error}\nSo the sealers' lag is by their group's offsets.")


def _partition_as_json(entry: PartitionStatus, checkpoint: Checkpoint | None) -> dict[str, object]:
    head, backlog, left = entry.head, entry.backlog, entry.seconds_to_loss
    return {
        "topic": entry.partition.topic,
        "partition": entry.partition.number,
        "end_offset": backlog.end_offset,
        "lag_records": backlog.records,
        "lag_seconds": round(backlog.age_seconds(time.time()), 1),
        "deleted_unsealed": backlog.deleted,
        "time_to_loss_seconds": None if math.isinf(left) else round(left, 1),
        "last_sealed": head
        and {
            "start": when(head.period.start),
            "end": when(head.period.end),
            "closed": _is_closed(head),
            "manifest": head.key,
        },
        "checkpoint": checkpoint
        and {"origin": checkpoint.log.origin, "size": checkpoint.size, "root": checkpoint.root.hex()},
    }


def _reading_as_json(reading: GroupStatus) -> dict[str, object]:
    return {
        "name": reading.job,
        "running": reading.running,
        "lag_records": reading.lag.records,
        "lag_seconds": round(reading.lag.seconds, 1),
    }


def _partition_row(entry: PartitionStatus, checkpoint: Checkpoint | None, without_head: str) -> Sequence[str]:
    head, backlog, left = entry.head, entry.backlog, entry.seconds_to_loss
    waits = backlog.records and not math.isinf(left)
    return (
        f"{entry.partition.topic}[{entry.partition.number}]",
        f"{backlog.records:,}",
        duration(backlog.age_seconds(time.time())) if backlog.records else "-",
        f"{backlog.deleted:,} LOST" if backlog.deleted else duration(left) if waits else "-",
        f"{head.period.start:%Y-%m-%d %H:%M}{'' if _is_closed(head) else ' (open)'}"
        if head
        else without_head,
        f"size {checkpoint.size:,}, {checkpoint.root.hex()[:8]}" if checkpoint else "none",
    )


def _reading_row(reading: GroupStatus) -> Sequence[str]:
    records, seconds = reading.lag
    return reading.job, _state(reading.running), f"{records:,}", duration(seconds) if records else "-"


def _is_closed(head: Manifest) -> bool:
    return head.covered_until >= head.period.end


def _state(running: bool) -> str:
    return "running" if running else "stopped"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
