from functools import partial
from pathlib import Path

import click

from sealtrail.base.times import format_ms
from sealtrail.cli.options import (
    FILE,
    config_option,
    current_deployment,
    json_option,
    range_options,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.reading import EXIT_CODES, exit_if_tampered, key_option, location_argument, span_of
from sealtrail.service.alerts import describe_events
from sealtrail.service.archive import open_archive
from sealtrail.service.detect import Alert, ReplaySummary, Status, load_policy, replay
from sealtrail.settings.topics import RULES, SIGMA

_EXIT_MISSING = 1


@click.command("replay")
@config_option
@location_argument
@key_option
@range_options
@click.option(
    "--policy",
    "policy_file",
    type=FILE,
    help="Policy to try. Default: the sealed versions, as they were in force.",
)
@click.option(
    "--rules",
    "rules_dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Folder of Sigma rules to try. Their alerts are printed with their events.",
)
@click.option(
    "--rule",
    "rules",
    type=click.Choice((*RULES, SIGMA), case_sensitive=False),
    multiple=True,
    help="Run only this rule; `sigma` is all the Sigma rules. May be repeated.",
)
@json_option
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    policy_file: Path | None,
    rules_dir: Path | None,
    rules: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run the rules over the archive at LOCATION, with no Kafka, and print their alerts.

    Exits 1 if an alert that should be among the sealed ones is not, or the archive is tampered, and 3 if
    the archive is too short to tell, or content that a rule needs is gone.
    """
    span = span_of(since_ns, until_ns)
    policy = load_policy(policy_file) if policy_file else None
    deployment = current_deployment()
    archive = open_archive(deployment, location, key_files)
    try:
        summary = replay(deployment, archive, span, partial(_print, as_json), rules, policy, rules_dir)
        _summarise(summary)
    finally:
        exit_if_tampered(archive.report)  # also where damage is why no policy was found
    if summary.alerts[Status.MISSING]:
        raise SystemExit(_EXIT_MISSING)
    if not summary.is_complete or archive.report.verdict == "incomplete":
        raise SystemExit(EXIT_CODES["incomplete"])


def _print(as_json: bool, status: Status, alert: Alert) -> None:
    if as_json:
        print_json({**alert.fields(), "unmapped": {**alert.unmapped, "replay": status}})
    else:
        time = format_ms(alert.first_ms)
        say(f"{time}  {status:<10}  {alert.rule:<11}  {alert.uid}  x{alert.count:<4} {alert.message}")
        for line in describe_events(alert.unmapped.get("events", ())):
            say(line)


def _summarise(summary: ReplaySummary) -> None:
    statuses = summary.alerts
    kinds = "".join(f", {status} {statuses[status]:,}" for status in Status if statuses[status])
    warn(f"Records replayed {summary.records:,}, alerts {statuses.total():,}{kinds}.")
    if not summary.records:
        warn("No event is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
    for rule, records in summary.unjudged.items():
        what, flag = ("rule set", "--rules") if rule == SIGMA else ("policy", "--policy")
        warn(f"{rule}: no sealed {what} was in force for {records:,} records. Pass {flag} to judge them.")
    for rule, records in summary.without_content.items():
        warn(f"{rule}: cannot judge {records:,} records beyond their envelopes, as their content is gone.")
    if statuses[Status.NO_CONTENT]:
        warn("Alerts marked `no_content` rest on content that is gone, so they may be false.")
    if statuses[Status.MISSING]:
        warn("Alerts marked `missing` are not in the archive: a detector was down, or they were suppressed.")
    if statuses[Status.PENDING]:
        warn(
            "Alerts marked `pending` are not sealed yet. Let `detect` and `seal` catch up, and replay again."
        )
