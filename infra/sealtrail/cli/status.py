from collections.abc import Sequence
from datetime import datetime

import click
import msgspec

from sealtrail.cli.options import config_option, current_deployment, json_option
from sealtrail.cli.output import print_json, print_table, say
from sealtrail.errors import UnavailableError
from sealtrail.service.anchor_status import AnchorStatus
from sealtrail.service.status import SEALER, GroupRow, PartitionRow, duration, read_status


@click.command("status")
@config_option
@json_option
def command(as_json: bool) -> None:
    """Show each partition's lag, last sealed hour and newest checkpoint, and each detector's lag.

    If the bucket cannot be read, it shows what Kafka knows and exits 4.
    """
    status, store_error = read_status(current_deployment())
    if as_json:
        print_json(msgspec.to_builtins(status))
    else:
        titles = ("PARTITION", "UNSEALED", "OLDEST", "TIME TO LOSS", "LAST SEALED (UTC)", "CHECKPOINT")
        print_table(titles, [_partition_cells(row, status.archive_read) for row in status.partitions])
        say()
        sealer = (SEALER, _state(status.sealer_running), "", "")
        print_table(("GROUP", "STATE", "LAG", "OLDEST"), [sealer, *map(_group_cells, status.groups)])
        if status.anchoring:
            say()
            _print_anchoring(status.anchoring)
    if store_error:
        raise UnavailableError(f"{store_error}\nSo the sealers' lag is by their group's offsets.")


def _print_anchoring(anchoring: AnchorStatus) -> None:
    newest = (
        f"The newest anchor is from {anchoring.anchored_at}" if anchoring.origin else "There is no anchor"
    )
    say(f"{newest}. Manifests that wait for one: {anchoring.unanchored_manifests:,}.")
    states = {None: "NOT ATTESTED", 0: "attested"}
    rows = [(one.name, states.get(n := one.anchors_behind) or f"{n:,} BEHIND") for one in anchoring.notaries]
    print_table(("NOTARY", "NEWEST ANCHOR"), rows or [("none", states[None])])


def _partition_cells(row: PartitionRow, archive_read: bool) -> Sequence[str]:
    left = row.time_to_loss_seconds
    time_to_loss = duration(left) if row.lag_records and left is not None else "-"
    last_sealed = "never" if archive_read else "unknown"
    if period := row.last_sealed:
        last_sealed = (
            f"{datetime.fromisoformat(period.start):%Y-%m-%d %H:%M}{'' if period.closed else ' (open)'}"
        )
    return (
        f"{row.topic}[{row.partition}]",
        *_lag_cells(row),
        f"{row.deleted_unsealed:,} LOST" if row.deleted_unsealed else time_to_loss,
        last_sealed,
        f"size {row.checkpoint.size:,}, {row.checkpoint.root[:8]}" if row.checkpoint else "none",
    )


def _group_cells(row: GroupRow) -> Sequence[str]:
    return row.name, _state(row.running), *_lag_cells(row)


def _lag_cells(row: PartitionRow | GroupRow) -> Sequence[str]:
    return f"{row.lag_records:,}", duration(row.lag_seconds) if row.lag_records else "-"


def _state(running: bool) -> str:
    return "running" if running else "stopped"
