from pathlib import Path

import click
import msgspec

from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    range_options,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.people import person_options, select_person
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    key_option,
    link_option,
    location_argument,
    span_of,
)
from sealtrail.cli.signals import sigterm_as_interrupt
from sealtrail.service.archive import open_archive
from sealtrail.service.evidence import export_events


@click.command("export")
@config_option
@location_argument
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new or empty folder."
)
@click.option("--agent", "agents", multiple=True, metavar="ID", help="Only this agent. Can be repeated.")
@click.option(
    "--session", "sessions", multiple=True, metavar="ID", help="Only this session. Can be repeated."
)
@person_options
@range_options
@key_option
@link_option
@accept_option
@by_option
@click.option("--reason", default="", help="Why. It goes into the export's manifest.")
@click.option("--without-content", is_flag=True, help="Export envelopes, and leave erasable content out.")
@json_option
def command(
    location: str | None,
    out: Path,
    agents: tuple[str, ...],
    sessions: tuple[str, ...],
    person: tuple[str, ...],
    person_file: Path | None,
    since_ns: int | None,
    until_ns: int | None,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    accept_file: Path | None,
    by: str | None,
    reason: str,
    without_content: bool,
    as_json: bool,
) -> None:
    """Write the sealed events at LOCATION, with their proofs, to a folder that `verify` checks offline.

    It prints the hash of the export's manifest. Send that by another route, for `verify --pin`.
    Exits 1 if the archive is tampered and 3 if no event is selected; it then writes nothing.
    """
    span, deployment = span_of(since_ns, until_ns), current_deployment()
    selected = select_person(deployment, person, person_file)
    archive = open_archive(deployment, location, key_files, accept_file=accept_file)
    with sigterm_as_interrupt():
        exported = export_events(
            deployment,
            current_actor(by),
            archive,
            out,
            reason=reason,
            span=span,
            agents=agents,
            sessions=sessions,
            person=selected,
            without_content=without_content,
            pin_files=pin_files,
        )
    if archive.report.verdict == "tampered":
        warn("The archive is tampered, so nothing was exported. Run `sealtrail verify`.")
        raise SystemExit(EXIT_CODES["tampered"])
    if exported is None:
        warn("No sealed event is selected, so nothing was exported. Check the ids and the times.")
        raise SystemExit(EXIT_CODES["incomplete"])
    warn(f"Exported {exported.events:,} events to {out}. Send its pin, which is on stdout, by another route.")
    if as_json:
        print_json(msgspec.to_builtins(exported))
    else:
        say(exported.pin)
