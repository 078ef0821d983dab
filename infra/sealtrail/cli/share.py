import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from sealtrail.base.times import format_time as when
from sealtrail.cli.evidence import NOT_RECORDED, check_evidence
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import config_option, current_settings, json_option
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.cli.reading import EXIT_CODES, describe, key_option
from sealtrail.evidence.export.check import is_export
from sealtrail.evidence.export.layout import FILES
from sealtrail.evidence.share import MAX_EXPIRY_SECONDS, Share

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _parse_duration(_: click.Context, __: click.Parameter, text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}) ?([smhd])", text.strip().lower())
    seconds = int(match[1]) * _SECONDS_IN[match[2]] if match else 0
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
    by: str,
    reason: str,
    as_json: bool,
) -> None:
    """Verify an export, upload it, and print a URL for each of its files. Whoever has them can download."""
    if not is_export(folder):
        raise click.UsageError(f"{folder} is not an export. `sealtrail export --out FOLDER` writes one.")
    settings = current_settings()
    share = Share(settings.archive, destination)
    checked = check_evidence(folder, key_files, ())
    if checked.report.problems:
        for problem in checked.report.problems:
            warn(describe(problem))
        warn("The export is not intact, so it was not shared. Export again.")
        raise SystemExit(EXIT_CODES[checked.report.verdict])
    if settings.kafka.bootstrap_servers:
        details = {"pin": checked.fields["export"]["sha256"], "to": share.location}
        record_action(settings, "export_shared", by, reason, details | {"expiry_seconds": expiry_seconds})
    else:
        warn(NOT_RECORDED)
    paths = [folder / name for name in FILES]
    with progress("Uploading", sum(path.stat().st_size for path in paths)) as advance:
        share.upload(paths, advance)
    expires_at = when(datetime.now(UTC) + timedelta(seconds=expiry_seconds))
    urls = {name: share.url(name, expiry_seconds) for name in FILES}
    warn(f"The URLs work until {expires_at}. The files stay in {share.location} until you delete them.")
    if as_json:
        print_json({"location": share.location, "expires_at": expires_at, "urls": urls})
    else:
        for url in urls.values():
            say(url)
