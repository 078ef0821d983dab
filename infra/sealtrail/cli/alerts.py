import shutil
import sys
import textwrap
import threading
from dataclasses import asdict
from pathlib import Path

import click

from sealtrail.base.text import visible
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
    AlertFilter,
    PublishedAlert,
    describe_alert,
    describe_evidence,
    explain_alert,
    follow_alerts,
    headline,
    list_alerts,
)
from sealtrail.settings.topics import ALL_RULES

_SHORT_ID_CHARS = 12
_COLOURS = {"open": "red", "notice": "yellow", "closed": None}


@click.group("alerts", invoke_without_command=True, subcommand_metavar="[show ID]")
@config_option
@monitor_options
@json_option
@click.option("--follow", is_flag=True, help="Keep running: print every update too, and wait for more.")
@click.option(
    "--rule",
    "rules",
    type=click.Choice(ALL_RULES, case_sensitive=False),
    multiple=True,
    help="Only this rule's. May be repeated.",
)
@click.option("--agent", "agents", metavar="ID", multiple=True, help="An id or a pattern. May be repeated.")
@range_options
@click.pass_context
def command(
    ctx: click.Context,
    as_json: bool,
    follow: bool,
    rules: tuple[str, ...],
    agents: tuple[str, ...],
    since_ns: int | None,
    until_ns: int | None,
) -> None:
    """Print the detectors' findings, one a line: each id once, at its latest state."""
    if ctx.invoked_subcommand:
        if follow or rules or agents or (since_ns, until_ns) != (None, None):
            raise click.UsageError("Those options are for the list. See `sealtrail alerts show --help`.")
        return
    wanted, deployment = AlertFilter(rules, agents, span_of(since_ns, until_ns)), current_deployment()
    stop = stop_on_signals() if follow else threading.Event()
    with monitoring(deployment.settings, stop, once=not follow) as monitor:
        shown, hidden = (
            (follow_alerts(deployment, wanted, monitor), 0) if follow else list_alerts(deployment, wanted)
        )
        for published in shown:
            _list(published, as_json)
            sys.stdout.flush()
    if as_json or follow:
        return
    if not shown:
        warn(f"No alerts match. There are {hidden:,} others." if hidden else "No alerts.")
    elif sys.stdout.isatty():
        warn("A count with + may still grow. `sealtrail alerts show ID` prints the evidence.")


def _list(published: PublishedAlert, as_json: bool) -> None:
    alert = published.alert
    if as_json:
        print_json(published.fields())
    elif not sys.stdout.isatty():
        say(f"{headline(alert)}  {alert.message}")
    else:
        click.secho(visible(headline(alert, _SHORT_ID_CHARS)), bold=True, fg=_COLOURS[alert.state])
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
@click.pass_context
def show(
    ctx: click.Context,
    prefix: str,
    as_json: bool,
    key_files: tuple[Path, ...],
    context: int,
    since_ns: int | None,
    until_ns: int | None,
) -> None:
    """Print one alert, its evidence and the calls around it. The start of the ID will do.

    An alert that Kafka no longer has is looked for in the archive, which --since and --until narrow.
    """
    found = explain_alert(current_deployment(), prefix, span_of(since_ns, until_ns), context, key_files)
    if as_json or (ctx.parent and ctx.parent.params["as_json"]):
        print_json({"finding": found.published.fields(), "evidence": list(map(asdict, found.evidence))})
    else:
        for line in (*describe_alert(found.published.alert), *describe_evidence(found.evidence)):
            say(line)
    for note in found.notes:
        warn(note)
    if found.report is not None:
        exit_if_tampered(found.report)
