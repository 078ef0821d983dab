import os
import re
from pathlib import Path

import click
import msgspec

from sealtrail.cli.evidence import NOT_RECORDED, staging
from sealtrail.cli.operator import by_option, record_action
from sealtrail.cli.options import (
    config_option,
    current_settings,
    json_option,
    since_option,
    until_option,
)
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.cli.people import person_options, select_person
from sealtrail.cli.reading import (
    EXIT_CODES,
    accept_option,
    describe,
    key_option,
    location_argument,
    open_archive,
    read_accepted,
    span_of,
)
from sealtrail.errors import UnavailableError
from sealtrail.evidence.export.layout import FILES, ExportManifest, Selection
from sealtrail.evidence.export.write import write_export
from sealtrail.people.person import Person

MAX_IDS = 1000  # of agents, and of sessions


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
@since_option
@until_option
@key_option
@accept_option
@by_option
@click.option("--reason", default="", help="Why. It goes into the export's manifest.")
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
    accept_file: Path | None,
    by: str,
    reason: str,
    as_json: bool,
) -> None:
    """Write the sealed events at LOCATION, with their proofs, to a folder that `verify` checks offline.

    It prints the hash of the export's manifest. Send that by another route, for `verify --pin`.
    Exits 1 if the archive is tampered and 3 if no event is selected; it then writes nothing.
    """
    _check_usage(out, agents, sessions, by, reason)
    if selected := select_person(current_settings(), person, person_file):
        reason = _without(selected, reason)
    span = span_of(since_ns, until_ns)
    selection = Selection(span.since, span.until, tuple(sorted(set(agents))), tuple(sorted(set(sessions))))
    archive = open_archive(location, key_files, accepted_ids=read_accepted(accept_file))
    in_place = out.exists()  # it may be a mount point or the working folder, which cannot be replaced
    with staging(out if in_place else out.parent) as folder:
        with progress("Exporting") as advance:
            written = write_export(
                archive,
                folder,
                selection,
                by,
                reason,
                advance,
                is_persons=selected.matches if selected else None,
            )
        for problem in archive.report.problems:
            warn(describe(problem))
        if archive.report.verdict == "tampered":
            warn("The archive is tampered, so nothing was exported. Run `sealtrail verify`.")
            raise SystemExit(EXIT_CODES["tampered"])
        if written is None:
            warn("No sealed event is selected, so nothing was exported. Check the ids and the times.")
            raise SystemExit(EXIT_CODES["incomplete"])
        manifest, pin = written
        recorded = _record(manifest, pin)
        if in_place:
            for name in FILES:
                (folder / name).rename(out / name)
        else:
            folder.rename(out)
    warn(f"Exported {manifest.events:,} events to {out}. Send this pin by another route than the export:")
    if as_json:
        print_json({"pin": pin, "events": manifest.events, "recorded": recorded})
    else:
        say(pin)


def _check_usage(out: Path, agents: tuple[str, ...], sessions: tuple[str, ...], by: str, reason: str) -> None:
    if out.exists() and (names := sorted(os.listdir(out))):
        raise click.UsageError(f"{out} already holds {names[0]!r}. Choose a new or empty folder.")
    if max(len(agents), len(sessions)) > MAX_IDS:
        raise click.UsageError(f"An export takes {MAX_IDS:,} agents or sessions at most. Make several.")
    if not all(text.strip() for text in (by, *agents, *sessions)):
        raise click.UsageError("--by, --agent or --session is empty. Give a name, or leave the option out.")
    if any(text != text.encode(errors="replace").decode() for text in (by, reason, *agents, *sessions)):
        raise click.UsageError("The ids, --by and --reason must be UTF-8 text. Check the terminal's locale.")


def _without(person: Person, reason: str) -> str:
    """The reason is sealed, so it would outlive the person's erasure."""
    typed = "|".join(map(re.escape, sorted(person.typed, key=len, reverse=True)))
    reason = re.sub(rf"(?i)(?<!\w)(?:{typed})(?!\w)", "[person]", reason)
    if person.clear.found_in(reason):
        raise click.UsageError("--reason names the person, and it is sealed. Give a case number instead.")
    return reason


def _record(manifest: ExportManifest, pin: str) -> bool:
    """An export changes nothing, and is most needed when things are broken: Kafka does not hold it up."""
    settings = current_settings()
    if not settings.kafka.bootstrap_servers:
        warn(NOT_RECORDED)
        return False
    details = {"pin": pin, "events": manifest.events, **msgspec.to_builtins(manifest.selection)}
    try:
        record_action(settings, "exported", manifest.exported_by, manifest.reason, details)
    except UnavailableError as error:
        warn(f"This is not recorded in the archive. {error}")
        return False
    return True
