from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.cli.options import FILE, config_option, json_option, since_option, until_option
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.cli.reading import (
    EXIT_CODES,
    exit_if_tampered,
    key_option,
    location_argument,
    open_archive,
    span_of,
)
from sealtrail.detect.replay.ledger import Status
from sealtrail.detect.replay.run import Replay
from sealtrail.policy.load import load_policy
from sealtrail.settings.topics import RULES

_EXIT_MISSING = 1


@click.command("replay")
@config_option
@location_argument
@key_option
@since_option
@until_option
@click.option(
    "--policy",
    "policy_file",
    type=FILE,
    help="Policy to try. Default: the sealed versions, as they were in force.",
)
@click.option(
    "--rule",
    "rules",
    type=click.Choice(RULES, case_sensitive=False),
    multiple=True,
    help="Run only this rule. May be repeated.",
)
@json_option
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    policy_file: Path | None,
    rules: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run the rules over the archive at LOCATION, with no Kafka, and print their alerts.

    Exits 1 if an alert that should be among the sealed ones is not, or the archive is tampered, and 3 if
    the archive is too short to tell.
    """
    span = span_of(since_ns, until_ns)
    policy = load_policy(policy_file) if policy_file else None
    archive = open_archive(location, key_files)
    statuses = Counter[Status]()
    try:
        with closing(Replay(archive, span, list(dict.fromkeys(rules or RULES)), policy)) as replay:
            with progress("Records replayed") as advance:
                replay.run(advance)
            for status, finding in replay.alerts():
                statuses[status] += 1
                _print(status, finding, as_json)
        is_whole = _summarise(replay, statuses)
    finally:
        exit_if_tampered(archive.report)  # also where damage is why no policy was found
    if statuses[Status.MISSING]:
        raise SystemExit(_EXIT_MISSING)
    if not is_whole or archive.report.verdict == "incomplete":
        raise SystemExit(EXIT_CODES["incomplete"])


def _print(status: Status, finding: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({**finding, "unmapped": {**finding["unmapped"], "replay": status}})
        return
    info = finding["finding_info"]
    time = format_ns(info["first_seen_time"] * NS_PER_MS)[:19]
    rule, count = info["analytic"]["name"], finding["count"]
    say(f"{time}Z  {status:<10}  {rule:<11}  {info['uid']}  x{count:<4} {finding['message']}")


def _summarise(replay: Replay, statuses: Counter[Status]) -> bool:
    """Returns whether everything in the range could be judged and compared."""
    kinds = "".join(f", {status} {statuses[status]:,}" for status in Status if statuses[status])
    warn(f"Records replayed {replay.records:,}, alerts {statuses.total():,}{kinds}.")
    if not replay.records:
        warn("No event is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
    for rule, records in (+replay.unjudged).items():
        warn(f"{rule}: no sealed policy was in force for {records:,} records. Pass --policy to judge them.")
    if statuses[Status.MISSING]:
        warn("Alerts marked `missing` are not in the archive: a detector was down, or they were suppressed.")
    if statuses[Status.PENDING]:
        warn(
            "Alerts marked `pending` are not sealed yet. Let `detect` and `seal` catch up, and replay again."
        )
    return bool(replay.records) and not (+replay.unjudged or statuses[Status.PENDING])
