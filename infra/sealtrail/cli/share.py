from pathlib import Path

import click
import msgspec

from sealtrail.base.times import parse_duration
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    reason_option,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.reading import EXIT_CODES, key_option
from sealtrail.errors import FormatError
from sealtrail.service.evidence import MAX_EXPIRY_SECONDS, share_export


def _parse_duration(_: click.Context, __: click.Parameter, text: str) -> int:
    try:
        seconds = int(parse_duration(text.lower()))
    except FormatError:
        seconds = 0
    if not 0 < seconds <= MAX_EXPIRY_SECONDS:
        raise click.BadParameter("write it like 90s, 30m, 24h or 7d, which is the most that S3 allows")
    return seconds


@click.command("share")
@config_option
@click.argument("folder", metavar="EXPORT", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--to", "destination", required=True, metavar="s3://BUCKET[/PREFIX]", help="A bucket without Object Lock."
)
@click.option(
    "--expires-in",
    "expiry_seconds",
    metavar="DURATION",
    default="24h",
    show_default=True,
    callback=_parse_duration,
    help="How long the URLs work.",
)
@key_option
@by_option
@reason_option
@json_option
def command(
    folder: Path,
    destination: str,
    expiry_seconds: int,
    key_files: tuple[Path, ...],
    by: str | None,
    reason: str,
    as_json: bool,
) -> None:
    """Verify an export, upload it, and print a URL for each of its files. Whoever has them can download."""
    verdict, shared = share_export(
        current_deployment(),
        current_actor(by),
        folder,
        destination,
        reason=reason,
        expiry_seconds=expiry_seconds,
        key_files=key_files,
    )
    if shared is None:
        warn("The export is not intact, so it was not shared. Export again.")
        raise SystemExit(EXIT_CODES[verdict])
    warn(
        f"The URLs work until {shared.expires_at}. The files stay in {shared.location} until you delete them."
    )
    if as_json:
        print_json(msgspec.to_builtins(shared))
    else:
        for url in shared.urls.values():
            say(url)
