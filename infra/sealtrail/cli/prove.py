from pathlib import Path

import click

from sealtrail.chain.manifest import Content
from sealtrail.cli.evidence import staging
from sealtrail.cli.options import FILE, config_option, since_option, until_option
from sealtrail.cli.output import progress, warn
from sealtrail.cli.reading import (
    EXIT_CODES,
    exit_if_tampered,
    key_option,
    location_argument,
    open_archive,
    span_of,
)
from sealtrail.evidence.proof import prove


@click.command("prove")
@config_option
@location_argument
@click.option("--event", "name", required=True, metavar="ID", help="Its event_id or record_hash.")
@click.option("--out", type=FILE, help="The file to write. Default: standard output.")
@key_option
@since_option
@until_option
@click.option(
    "--topic",
    "content",
    type=click.Choice(["events", "control"]),
    default="events",
    show_default=True,
    help="Agents' events, or operators' actions.",
)
def command(
    location: str | None,
    name: str,
    out: Path | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
) -> None:
    """Write a proof of one sealed event, which `verify` checks with the public key alone.

    It discloses no other event. --since and --until shorten the search.
    Exits 3 if there is no such event, and 1 if anything that it read was tampered.
    """
    if not name.strip():
        raise click.UsageError("--event is empty. Give an event_id or record_hash, as `cat` prints them.")
    if out and out.exists():
        raise click.UsageError(f"{out} exists, and evidence is never replaced. Choose another --out.")
    span, archive = span_of(since_ns, until_ns), open_archive(location, key_files)
    with progress("Searching") as advance:
        text = prove(archive, name.strip(), content, span, advance)
    if text is None:
        exit_if_tampered(archive.report)
        warn("No such event is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
        raise SystemExit(EXIT_CODES["incomplete"])
    if out:
        with staging(out.parent) as folder:
            (folder / out.name).write_text(text, "ascii")
            (folder / out.name).rename(out)
        warn(f"Wrote {out}. Check it with `sealtrail verify {out} --key FILE`.")
    else:
        click.echo(text, nl=False)
    exit_if_tampered(archive.report)
