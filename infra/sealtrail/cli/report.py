from pathlib import Path

import click

from sealtrail.cli.anchor_options import anchor_options, current_trust
from sealtrail.cli.options import FILE, config_option, current_deployment, policy_option, range_options
from sealtrail.cli.output import say
from sealtrail.cli.query import source_options
from sealtrail.cli.reading import (
    EXIT_CODES,
    content_days_option,
    personal_data_days_option,
    pin_option,
    retain_days_option,
    span_of,
)
from sealtrail.service.investigate import QuerySource
from sealtrail.service.reports import write_report


@click.command("report")
@config_option
@click.option("--out", "page_file", type=FILE, default="report.html", show_default=True, help="The page.")
@range_options
@pin_option
@anchor_options
@retain_days_option
@content_days_option
@personal_data_days_option
@click.option("--deep", is_flag=True, help="Also check the events against the policy, as `verify` does.")
@policy_option
@source_options
def command(
    page_file: Path,
    since_ns: int | None,
    until_ns: int | None,
    pin_files: tuple[Path, ...],
    retain_days: int | None,
    deep: bool,
    policy_file: Path | None,
    source: QuerySource,
) -> None:
    """Verify a period of the archive at LOCATION, and write its report as one HTML file.

    The times select by the broker's clock, and the policy supplies the [register]. It exits as `verify` does,
    and writes the page for any verdict.
    """
    span = span_of(since_ns, until_ns)
    if not page_file.resolve().parent.is_dir():
        raise click.UsageError(f"There is no folder {page_file.parent}. Make it, or give another --out.")
    deployment = current_deployment(policy_file)
    trust = current_trust(deployment)
    report = write_report(deployment, source, span, page_file, pin_files, retain_days, trust, deep=deep)
    say(report.verdict)
    raise SystemExit(EXIT_CODES[report.verdict])
