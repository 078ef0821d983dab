from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn

import click

from sealtrail.base.times import format_time as when
from sealtrail.cli.evidence import check_evidence, is_evidence
from sealtrail.cli.options import FILE, config_option, json_option, since_option, until_option, workers_option
from sealtrail.cli.output import print_json, progress, say
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    describe,
    key_option,
    location_argument,
    open_archive,
    pin_option,
    read_accepted,
    read_pins,
    retain_days_option,
    span_of,
)
from sealtrail.policy.load import load_policy
from sealtrail.reader.findings import NEVER_ACCEPTED, Finding, Report
from sealtrail.verify.archive import verify
from sealtrail.verify.events.runner import EventChecks


@click.command("verify")
@config_option
@location_argument
@key_option
@pin_option
@since_option
@until_option
@retain_days_option
@accept_option
@click.option("--deep", is_flag=True, help="Also decode the events: holes, outcomes, clocks, signatures.")
@click.option(
    "--policy", "policy_file", type=FILE, help="With --deep: your copy of the policy, for its keys."
)
@workers_option
@json_option
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    retain_days: int | None,
    accept_file: Path | None,
    deep: bool,
    policy_file: Path | None,
    workers: int | None,
    as_json: bool,
) -> None:
    """Check the archive at LOCATION: s3://BUCKET[/PREFIX], a folder, or by default the settings' bucket.

    LOCATION may also be an export's folder or a proof's file.

    Exits 0 if intact, 1 if tampered, 2 on wrong usage, 3 if incomplete, and 4 if it could not check.
    """
    if location and is_evidence(Path(location)):
        if accept_file or policy_file or (since_ns, until_ns) != (None, None):
            raise click.UsageError(
                "--since, --until, --accept and --policy are for archives. Leave them out."
            )
        _verify_evidence(Path(location), key_files, pin_files, as_json)
    if policy_file and not deep:
        raise click.UsageError("--policy is for checks of the events themselves. Add --deep.")
    policy = load_policy(policy_file) if policy_file else None
    span = span_of(since_ns, until_ns)
    pins = read_pins(pin_files)
    accepted = read_accepted(accept_file)
    archive = open_archive(location, key_files, retain_days=retain_days, accepted_ids=accepted)
    with progress("Verifying") as advance:
        report = verify(archive, span, pins, advance, EventChecks(archive, policy) if deep else None, workers)
    if as_json:
        print_json(_as_json(report, archive.retention.now))
    else:
        _print(report, archive.retention.now)
    raise SystemExit(EXIT_CODES[report.verdict])


def _verify_evidence(path: Path, key_files: Sequence[Path], pins: Sequence[Path], as_json: bool) -> NoReturn:
    checked, now = check_evidence(path, key_files, pins), datetime.now(UTC)
    if as_json:
        print_json(_as_json(checked.report, now) | checked.fields)
    else:
        _print(checked.report, now)
        for line in checked.lines:
            say(line)
    raise SystemExit(EXIT_CODES[checked.report.verdict])


def _as_json(report: Report, now: datetime) -> dict[str, Any]:
    newest = report.newest_sealed_at
    return {
        "verdict": report.verdict,
        "records": report.records,
        "other_records": report.other_records,
        "segments": report.segments,
        "manifests": report.manifests,
        "newest_manifest": newest and {"sealed_at": when(newest), "age_seconds": _age(newest, now)},
        "problems": list(map(_finding_as_json, report.problems)),
        "accepted": list(map(_finding_as_json, report.accepted)),
        "notes": list(map(_finding_as_json, report.notes)),
        "unlisted": report.unlisted,
        "unchecked": report.unchecked,
    }


def _finding_as_json(finding: Finding) -> dict[str, Any]:
    topic, partition = finding.partition or (None, None)
    return {
        "id": finding.id,
        "kind": finding.kind,
        "level": finding.level,
        "object": finding.object,
        "topic": topic,
        "partition": partition,
        "offset": finding.offset,
        "message": finding.message,
    }


def _print(report: Report, now: datetime) -> None:
    say(
        f"{report.verdict}: verified {_counted(report.records, 'event record')} "
        f"and {_counted(report.other_records, 'other')}, "
        f"in {_counted(report.segments, 'segment')} and {_counted(report.manifests, 'manifest')}"
    )
    if newest := report.newest_sealed_at:
        say(f"The newest manifest was sealed at {when(newest)}, {timedelta(seconds=_age(newest, now))} ago.")
    for title, findings in (("Problems", report.problems), ("Accepted", report.accepted)):
        if findings:
            say(f"{title}:")
        for finding in findings:
            refused = finding.id in report.accepted_ids and finding.kind in NEVER_ACCEPTED
            say(f"  {finding.id}  {describe(finding)}{' This can never be accepted.' * refused}")
    notes = [*map(describe, report.notes), *(f"{kind}: {n:,} more" for kind, n in report.unlisted.items())]
    for title, lines in (("Notes", notes), ("Not checked", report.unchecked)):
        if lines:
            say(f"{title}:")
        for line in lines:
            say(f"  {line}")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _age(moment: datetime, now: datetime) -> int:
    return max(0, int((now - moment).total_seconds()))
