from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from sealtrail.auditor.rows import event_row, parse_json_field, place_row
from sealtrail.chain.manifest import Content
from sealtrail.cli.options import config_option, since_option, until_option
from sealtrail.cli.output import print_json, warn
from sealtrail.cli.reading import exit_if_tampered, key_option, location_argument, open_archive, span_of
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.schema import Schema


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
def command(
    location: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    content: Content,
) -> None:
    """Print the sealed events at LOCATION as JSON Lines, in offset order within each partition.

    Only what verifies is printed; it exits 1 if anything did not. The times select by the broker's clock.
    """
    span = span_of(since_ns, until_ns)
    archive = open_archive(location, key_files)
    for sealed in archive.manifests(content, span):
        manifest = sealed.manifest
        schemas = archive.schemas(manifest)
        for entry in archive.records(sealed):
            if span.holds(entry.record.time_ms):
                try:
                    print_json(_row(entry.record.value, content, schemas) | place_row(manifest, entry))
                except FormatError as error:
                    warn(f"undecodable: {manifest.partition} offset {entry.record.offset}: {error}")
    if not archive.report.manifests:
        warn("Nothing is sealed in that range. `sealtrail seal --once` seals what Kafka holds.")
    exit_if_tampered(archive.report)


def _row(value: bytes | None, content: Content, schemas: Mapping[bytes, Schema]) -> dict[str, Any]:
    if content == "alerts":
        return {"finding": parse_json_field((value or b"").decode(errors="replace"))}
    schema = schema_for(value, schemas)
    return event_row(schema.read(value or b""), schema)
