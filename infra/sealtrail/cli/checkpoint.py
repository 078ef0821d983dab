import sys
from pathlib import Path

import click

from sealtrail.cli.options import config_option, current_deployment
from sealtrail.cli.output import warn
from sealtrail.cli.reading import EXIT_CODES, key_option, location_argument
from sealtrail.service.archive import open_archive
from sealtrail.service.audit import live_checkpoints, sealed_checkpoints


@click.command("checkpoint")
@config_option
@location_argument
@key_option
@click.option("--live", is_flag=True, help="Read Kafka's, which also cover the hour not yet sealed.")
def command(location: str | None, key_files: tuple[Path, ...], live: bool) -> None:
    """Print each partition's newest signed checkpoint.

    Keep the output where the archive's operator cannot change it, and give it to `verify --pin`.
    """
    if live and location:
        raise click.UsageError("--live reads Kafka, so it takes no LOCATION.")
    deployment = current_deployment()
    if live:
        notes = live_checkpoints(deployment, key_files)
    else:
        notes = sealed_checkpoints(deployment, open_archive(deployment, location, key_files))
    if not notes:
        warn("There is no checkpoint under this key. Run `sealtrail seal` first, or check the key.")
        raise SystemExit(EXIT_CODES["incomplete"])
    sys.stdout.buffer.write("\n".join(note.format() for note in notes).encode())  # UTF-8 in any locale
