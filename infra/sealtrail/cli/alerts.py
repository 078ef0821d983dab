import shutil
import sys
import textwrap
import threading
from dataclasses import asdict
from pathlib import Path

import click

from sealtrail.base.text import visible
from sealtrail.cli import triage
from sealtrail.cli.alert_options import selection_options
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import (
    config_option,
    current_deployment,
    json_option,
    range_options,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.reading import exit_if_tampered, key_option, span_of
from sealtrail.cli.signals import stop_on_signals
from sealtrail.service.alerts import (
    DEFAULT_DAYS,
    Selection,
    TriagedAlert,
    describe_alert,
    describe_evidence,
    describe_triage,
    explain_alert,
    follow_alerts,
    headline,
    open_queue,
    standing,
)

_SHORT_ID_CHARS = 12
_COLOURS = {"new": "red", "acknowledged": "yellow"}


@click.group("alerts", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@config_option
@monitor_options
@json_option
@click.option("--follow", is_flag=True, help="Keep running: print every update too, and wait for more.")
@selection_options
@click.pass_context
def command(ctx: click.Context, as_json: bool, follow: bool, selection: Selection | None) -> None:
    """Print the detectors' findings, one a line: each id once, at its latest state and with its triage."""
    if ctx.invoked_subcommand:
        if follow or selection:
            raise click.UsageError(
                f"Those options are for the list. See `sealtrail alerts {ctx.invoked_subcommand} --help`."
            )
        return
    wanted, deployment = selection or Selection(), current_deployment()
    stop = stop_on_signals() if follow else threading.Event()
    with monitoring(deployment.settings, stop, once=not follow) as monitor:
        if follow:
            for one in follow_alerts(deployment, wanted, monitor):
                _list(one, as_json)
                sys.stdout.flush()
            return
        queue = open_queue(deployment)
        shown, hidden = queue.select(wanted)
        for one in shown:
            _list(one, as_json)
    if not shown and not as_json:
        warn(f"No alerts match. There are {hidden:,} others." if hidden else "No alerts.")
        if queue.has_dropped and wanted.alerts.span.since is None:
            warn(f"To list alerts that are over {DEFAULT_DAYS} days old, give --since.")
    elif sys.stdout.isatty() and not as_json:
        warn("A count with + may still grow. `sealtrail alerts show ID` prints the evidence.")
    triage.report_gaps(queue)


for subcommand in triage.COMMANDS:
    command.add_command(subcommand)


def _list(one: TriagedAlert, as_json: bool) -> None:
    alert = one.alert
    if as_json:
        print_json(one.fields())
    elif not sys.stdout.isatty():
        say(f"{headline(alert)} {standing(one)}  {alert.message}")
    else:
        colour = _COLOURS.get(one.triage.status if one.triage else "new")
        click.secho(visible(f"{headline(alert, _SHORT_ID_CHARS)} {standing(one)}"), bold=True, fg=colour)
        width = max(shutil.get_terminal_size().columns - 4, 20)
        for line in textwrap.wrap(visible(alert.message), width, break_on_hyphens=False):
            say(f"    {line}")


@command.command("show")
@config_option
@click.argument("prefix", metavar="ID")
@json_option
@key_option
@click.option(
    "--context", type=click.IntRange(0, 100), default=5, show_default=True, help="Calls on each side."
)
@range_options
def show(
    prefix: str,
    as_json: bool,
    key_files: tuple[Path, ...],
    context: int,
    since_ns: int | None,
    until_ns: int | None,
) -> None:
    """Print one alert, its history, its evidence and the calls around it. The start of the ID will do.

    An alert that Kafka no longer has is looked for in the archive, which --since and --until narrow.
    """
    explained = explain_alert(current_deployment(), prefix, span_of(since_ns, until_ns), context, key_files)
    found, evidence, notes, report = explained
    if triage.wants_json(as_json):
        print_json({"finding": found.fields(), "evidence": list(map(asdict, evidence))})
    else:
        for line in (*describe_alert(found.alert), *describe_triage(found), *describe_evidence(evidence)):
            say(line)
    for note in notes:
        warn(note)
    if report is not None:
        exit_if_tampered(report)
