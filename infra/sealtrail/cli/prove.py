from pathlib import Path

import click

from sealtrail.cli.options import FILE, config_option, current_deployment, range_options
from sealtrail.cli.output import warn
from sealtrail.cli.reading import (
    EXIT_CODES,
    exit_if_tampered,
    key_option,
    link_option,
    location_argument,
    span_of,
)
from sealtrail.cli.signals import sigterm_as_interrupt
from sealtrail.service.archive import open_archive
from sealtrail.service.evidence import Content, prove_event


@click.command("prove")
@config_option
@location_argument
@click.option("--event", "name", required=True, metavar="ID", help="Its event_id or record_hash.")
@click.option("--out", type=FILE, help="The file to write. Default: standard output.")
@key_option
@link_option
@range_options
@click.option(
    "--topic",
    "content",
    type=click.Choice(["events", "control"]),
    default="events",
    show_default=True,
    help="Agents' events, or operators' actions.",
)
@click.option("--without-content", is_flag=True, help="Prove the envelope, and leave erasable content out.")
def command(
    location: str | None,
    name: str,
    out: Path | None,
    key_files: tuple[Path, ...],
    pin_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
    without_content: bool,
) -> None:
    """Write a proof of one sealed event, which `verify` checks with the public key alone.

    It discloses no other event. --since and --until shorten the search.
    Exits 3 if there is no such event, and 1 if anything that it read was tampered.
    """
    if not name.strip():
        raise click.UsageError("--event is empty. Give an event_id or record_hash, as `cat` prints them.")
    span, deployment = span_of(since_ns, until_ns), current_deployment()
    archive = open_archive(deployment, location, key_files)
    with sigterm_as_interrupt():
        text = prove_event(
            deployment,
            archive,
            name.strip(),
            content,
            span,
            out,
            without_content=without_content,
            pin_files=pin_files,
        )
    if text is None:
        exit_if_tampered(archive.report)
        warn("No such event is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
        raise SystemExit(EXIT_CODES["incomplete"])
    if out:
        warn(f"Wrote {out}. Check it with `sealtrail verify {out} --key FILE`.")
    else:
        click.echo(text, nl=False)
    exit_if_tampered(archive.report)
