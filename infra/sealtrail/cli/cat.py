from pathlib import Path

import click

from sealtrail.base.times import Span
from sealtrail.chain.manifest import Content
from sealtrail.cli.options import config_option, since_option, until_option
from sealtrail.cli.output import print_json, warn
from sealtrail.cli.reading import exit_if_tampered, key_option, location_argument, open_archive, span_of
from sealtrail.reader.archive import Archive
from sealtrail.reader.events import read_events
from sealtrail.reader.rows import parse_json_field, place_row


@click.command("cat")
@config_option
@location_argument
@key_option
@since_option
@until_option
@click.option(
    "--topic",
    "content",
    type=click.Choice(["events", "control", "alerts"]),
    default="events",
    show_default=True,
    help="Agents' events, operators' actions and policies, or alerts.",
)
@click.option("--unmerged", is_flag=True, help="Print every copy of a re-sent event, marked `resent`.")
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
    unmerged: bool,
) -> None:
    """Print the sealed events at LOCATION as JSON Lines, in offset order within each partition.

    Only what verifies is printed; it exits 1 if anything did not. The times select by the broker's clock.
    """
    span = span_of(since_ns, until_ns)
    archive = open_archive(location, key_files)
    if content == "alerts":
        _print_alerts(archive, span)
    else:
        _print_events(archive, content, span, unmerged)
    if not archive.report.manifests:
        warn("Nothing is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
    exit_if_tampered(archive.report)


def _print_events(archive: Archive, content: Content, span: Span, unmerged: bool) -> None:
    events = read_events(archive, content, span, on_undecodable=lambda bad: warn(str(bad)), keep_resent=True)
    merged = 0
    for found in events:
        if found.id_conflict:
            place = f"{found.manifest.partition} offset {found.sealed.record.offset}"
            warn(f"id-conflict: {place}: an earlier event has its id and another content")
        if unmerged:
            print_json(found.row() | {"resent": found.resent})
        elif found.resent:
            merged += 1
        else:
            print_json(found.row())
    if merged:
        warn(f"Re-sent copies left out: {merged:,}. --unmerged prints them.")


def _print_alerts(archive: Archive, span: Span) -> None:
    for sealed in archive.manifests("alerts", span):
        for entry in archive.records(sealed):
            if span.holds(entry.record.time_ms):
                finding = parse_json_field((entry.record.value or b"").decode(errors="replace"))
                print_json({"finding": finding} | place_row(sealed.manifest, entry))
