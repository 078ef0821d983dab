from datetime import timedelta
from pathlib import Path

import click
import msgspec

from sealtrail.base.text import counted
from sealtrail.base.times import format_time
from sealtrail.cli.anchor_options import anchor_options, current_trust
from sealtrail.cli.options import (
    FILE,
    config_option,
    current_deployment,
    dask_option,
    json_option,
    range_options,
    workers_option,
)
from sealtrail.cli.output import print_json, say
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    content_days_option,
    key_option,
    location_argument,
    personal_data_days_option,
    pin_option,
    retain_days_option,
    span_of,
)
from sealtrail.service.actors import shown
from sealtrail.service.archive import open_archive
from sealtrail.service.audit import ExportManifest, Verification, is_evidence, verify_archive, verify_evidence


@click.command("verify")
@config_option
@location_argument
@key_option
@pin_option
@anchor_options
@range_options
@retain_days_option
@content_days_option
@personal_data_days_option
@accept_option
@click.option("--deep", is_flag=True, help="Also decode the events: holes, outcomes, clocks, signatures.")
@click.option(
    "--policy", "policy_file", type=FILE, help="With --deep: your copy of the policy, for its keys."
)
@workers_option
@dask_option
@json_option
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    retain_days: int | None,
    content_retain_days: int | None,
    personal_data_days: int | None,
    accept_file: Path | None,
    deep: bool,
    policy_file: Path | None,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Check the archive at LOCATION: s3://BUCKET[/PREFIX], a folder, or by default the settings' bucket.

    LOCATION may also be an export's folder or a proof's file.

    Exits 0 if intact, 1 if tampered, 2 on wrong usage, 3 if incomplete, and 4 if it could not check.
    """
    deployment = current_deployment()
    trust = current_trust(deployment)
    if policy_file and not deep:
        raise click.UsageError("--policy is for checks of the events themselves. Add --deep.")
    if location and is_evidence(Path(location)):
        if accept_file or (since_ns, until_ns) != (None, None):
            raise click.UsageError("--since, --until and --accept are for archives. Leave them out.")
        if scheduler is not None:
            raise click.UsageError("An export or a proof is checked on this machine. Leave --dask out.")
        verified = verify_evidence(deployment, Path(location), key_files, pin_files, trust, policy_file)
    else:
        span = span_of(since_ns, until_ns)
        archive = open_archive(
            deployment,
            location,
            key_files,
            retain_days=retain_days,
            accept_file=accept_file,
            content_retain_days=content_retain_days,
            personal_data_days=personal_data_days,
        )
        verified = verify_archive(
            deployment,
            archive,
            span,
            pin_files,
            deep=deep,
            policy_file=policy_file,
            workers=workers,
            scheduler=scheduler,
            trust=trust,
        )
    if as_json:
        print_json(msgspec.to_builtins(verified.summary()))
    else:
        _print(verified)
    raise SystemExit(EXIT_CODES[verified.report.verdict])


def _print(verified: Verification) -> None:
    report = verified.report
    say(
        f"{report.verdict}: verified {counted(report.records, 'event record')} "
        f"and {counted(report.other_records, 'other')}, "
        f"in {counted(report.segments, 'segment')} and {counted(report.manifests, 'manifest')}"
    )
    if newest := verified.summary().newest_manifest:
        age = timedelta(seconds=newest.age_seconds)
        say(f"The newest manifest was sealed at {newest.sealed_at}, {age} ago.")
    for answer in verified.answers():
        say(f"{answer.question} {answer.text}")
    for line in report.fixed.sentences() if report.fixed else ():
        say(line)
    say("This check:")
    for label, lines in verified.statement.facts():
        for number, line in enumerate(lines):
            say(f"  {'' if number else label:<10}  {line}")
    if report.without_content:
        counts = (f"{count:,} {state}" for state, count in sorted(report.without_content.items()))
        say(f"Records without their content: {', '.join(counts)}.")
    if report.excisions:
        say("Excisions:")
    for one in report.excisions:
        by = shown(one.by, one.signed)
        marks = ", on a schedule" * one.scheduled + f" ({one.standing})" * (one.standing != "sealed")
        say(f"  {one.at}  {by} excised {counted(one.records, 'record')}{marks}: {one.reason}  {one.key}")
    for title, findings in (("Problems", report.problems), ("Accepted", report.accepted)):
        if findings:
            say(f"{title}:")
        for finding in findings:
            refused = finding.id in report.accepted_ids and not finding.can_be_accepted
            say(f"  {finding.id}  {finding}{' This can never be accepted.' * refused}")
    notes = [*map(str, report.notes), *(f"{kind}: {n:,} more" for kind, n in report.unlisted.items())]
    for title, lines in (("Notes", notes), ("Not checked", report.unchecked)):
        if lines:
            say(f"{title}:")
        for line in lines:
            say(f"  {line}")
    if verified.approvals is not None:
        say("Proven approvals:" if verified.approvals else "It proves no approval.")
    for approval in verified.approvals or ():
        say(f"  {approval.approval_id}  {approval.step} by {', '.join(approval.reviewers)}")
    if verified.export:
        say(f"The manifest ({verified.export_pin}) says: {_describe_export(verified.export)}")
    if row := verified.event:
        say(
            f"It proves the {row['kind']} event {row.get('event_id')} of {row.get('agent_id')}, which "
            f"reached {row['topic']} at {row['broker_time']}."
        )


def _describe_export(manifest: ExportManifest) -> str:
    selection = manifest.selection
    since = format_time(selection.since) if selection.since else "the start"
    until = f"until {format_time(selection.until)}" if selection.until else "on"
    whose = ", ".join(selection.agents) or "all agents"
    if selection.sessions:
        whose += f" in the session{'s' * (len(selection.sessions) > 1)} {', '.join(selection.sessions)}"
    if selection.person:
        whose += " that are about one person,"
    exported_at = format_time(manifest.exported_at)
    return f"{manifest.exported_by} exported the events of {whose} from {since} {until}, at {exported_at}."
