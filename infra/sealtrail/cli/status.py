from collections.abc import Sequence
from datetime import datetime

import click
import msgspec

from sealtrail.base.text import first_few
from sealtrail.cli.options import config_option, current_deployment, json_option
from sealtrail.cli.output import print_json, print_table, say
from sealtrail.errors import UnavailableError
from sealtrail.service.anchor_status import AnchorStatus
from sealtrail.service.fleet import ActiveAgent
from sealtrail.service.policy_status import PolicyStatus
from sealtrail.service.status import SEALER, GroupRow, PartitionRow, duration, read_status

_MAX_NAMED = 5
_STOPS = {
    "following": "yes",
    "silent": "NO",
    "no_topic": "NO, found no topic",
    "no_access": "NO, may not read them",
    "offline": "only those it knew",
}


@click.command("status")
@config_option
@json_option
def command(as_json: bool) -> None:
    """Show each partition's lag, last sealed hour and newest checkpoint, and each detector's lag.

    It also shows which version of the policy each detector runs, and each agent of the last hour.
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
        if status.policy:
            say()
            _print_policy(status.policy)
        if status.anchoring:
            say()
            _print_anchoring(status.anchoring)
    if store_error:
        raise UnavailableError(f"{store_error}\nSo the sealers' lag is by their group's offsets.")


def _print_policy(status: PolicyStatus) -> None:
    def version(sha256: str) -> str:
        return sha256[:12] + (" (NOT the published one)" if status.published not in (None, sha256) else "")

    def enforced(agent: ActiveAgent) -> str:
        if agent.guard in (None, "off"):
            return "no guard" if agent.guard else "does not say"
        source = "follows" if agent.guard == "published" else "from a file"
        return f"{version(agent.policy_sha256) if agent.policy_sha256 else 'NONE, refuses all'}, {source}"

    if not status.orders_read:
        say("The orders topic is missing or forbidden. `sealtrail doctor` says what to do.")
    else:
        say(f"Published policy: {status.published[:12] if status.published else 'none'}")
    alike: dict[tuple[str, str], list[str]] = {}
    for agent in status.agents:
        alike.setdefault((enforced(agent), _STOPS.get(agent.orders, "not known")), []).append(agent.agent_id)
    rows = [
        (f"detect.{one.rule}", ", ".join(map(version, one.policy_sha256)) or "none announced lately", "")
        for one in status.detectors
    ]
    for cells, names in alike.items():
        rows.append((first_few(names, _MAX_NAMED), *cells))
    print_table(("WHO", "POLICY", "OBEYS STOPS"), rows)
    if not status.all_agents_read:
        say("Some of the last hour's events were not read, so agents may be missing.")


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
