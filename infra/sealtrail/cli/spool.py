from pathlib import Path

import click

from sealtrail.cli.options import config_option, current_deployment
from sealtrail.cli.output import say, warn
from sealtrail.service.ingest import send_spool


@click.group("spool")
@config_option
def command() -> None:
    """The events that agents in spool mode keep on this machine."""


@command.command("send")
@config_option
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The spool. Default: the setting recorder.spool_dir.",
)
def send(folder: Path | None) -> None:
    """Send what stopped agents left. Exits 1 if some of it was damaged or could not be read."""
    report = send_spool(current_deployment(), folder)
    say(f"Sent {report.sent:,} events from {report.root}. Damaged records: {report.damaged:,}.")
    if report.failure:
        raise report.failure
    for problem in report.unreadable:
        warn(problem)
    if report.held:
        warn(f"Folders left to the running agents that hold them: {report.held}.")
    if report.unreadable or report.damaged:
        raise click.exceptions.Exit(1)
