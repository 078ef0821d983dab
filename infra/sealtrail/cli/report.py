from pathlib import Path

import click

from sealtrail.base.times import format_time
from sealtrail.cli.options import (
    FILE,
    config_option,
    current_settings,
    policy_option,
    since_option,
    until_option,
)
from sealtrail.cli.output import progress, say, warn
from sealtrail.cli.querying import Source, source_options, write_page
from sealtrail.cli.reading import EXIT_CODES, pin_option, read_pins, retain_days_option, span_of
from sealtrail.policy.load import load_policy
from sealtrail.reports.build import gather, second_reading
from sealtrail.reports.pages import report_page
from sealtrail.verify.archive import verify


@click.command("report")
@config_option
@click.option("--out", "page_file", type=FILE, default="report.html", show_default=True, help="The page.")
@since_option
@until_option
@pin_option
@retain_days_option
@policy_option
@source_options
def command(
    page_file: Path,
    since_ns: int | None,
    until_ns: int | None,
    pin_files: tuple[Path, ...],
    retain_days: int | None,
    policy_file: Path | None,
    source: Source,
) -> None:
    """Verify a period of the archive at LOCATION, and write its report as one HTML file.

    The times select by the broker's clock, and the policy supplies the [register]. It exits as `verify` does,
    and writes the page for any verdict.
    """
    span, pins = span_of(since_ns, until_ns), read_pins(pin_files)
    if not page_file.resolve().parent.is_dir():
        raise click.UsageError(f"There is no folder {page_file.parent}. Make it, or give another --out.")
    policy_file = current_settings(policy_file).policy.file
    policy = load_policy(policy_file) if policy_file else None
    archive = source.archive(retain_days)
    with progress("Verifying") as advance:
        report = verify(archive, span, pins, advance, workers=source.workers)
    again = second_reading(archive)
    with source.tables(again, span) as tables:
        contents = gather(archive, again, tables, span, policy)
        write_page(page_file, report_page(contents))
    if unsealed_from := contents.picture.unsealed_from:
        warn(
            f"Not all of that period is sealed: the report may lack events "
            f"from {format_time(unsealed_from)} on."
        )
    say(report.verdict)
    raise SystemExit(EXIT_CODES[report.verdict])
