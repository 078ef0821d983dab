import shutil
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from sealtrail.alerts.evidence import gather_evidence
from sealtrail.alerts.filter import AlertFilter, find_alert
from sealtrail.alerts.sources import Sources
from sealtrail.alerts.text import describe_alert, describe_exhibits, headline
from sealtrail.alerts.topics import Alert, follow_alerts, latest_alerts
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_settings, json_option, since_option, until_option
from sealtrail.cli.output import print_json, say, terminal_safe, warn
from sealtrail.cli.reading import exit_if_tampered, key_option, open_archive, span_of
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import ConfigError
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka.registry import registry_of
from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.monitor import Heartbeat, Monitor
from sealtrail.policy.load import load_policy
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import PIPELINE, RULES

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
    type=click.Choice([*RULES, PIPELINE], case_sensitive=False),
    multiple=True,
    help="Only this rule's. May be repeated.",
)
@click.option("--agent", "agents", metavar="ID", multiple=True, help="An id or a pattern. May be repeated.")
@since_option
@until_option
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
    selection = AlertFilter(rules, agents, span_of(since_ns, until_ns))
    settings, shown, hidden = current_settings(), 0, 0
    with monitoring(settings, stop_on_signals() if follow else threading.Event(), once=not follow) as monitor:
        for alert in _follow(settings.kafka, monitor) if follow else latest_alerts(settings.kafka):
            if alert.summary in selection:
                _list(alert, as_json)
                sys.stdout.flush()
                shown += 1
            else:
                hidden += 1
    if as_json or follow:
        return
    if not shown:
        warn(f"No alerts match. There are {hidden:,} others." if hidden else "No alerts.")
    elif sys.stdout.isatty():
        warn("A count with + may still grow. `sealtrail alerts show ID` prints the evidence.")


def _follow(kafka: KafkaSettings, monitor: Monitor) -> Iterator[Alert]:
    cluster, pulse, read = KafkaClient(kafka), Heartbeat(), 0

    def look() -> None:  # to its reader, a Kafka that is away looks like one with no alerts
        with cluster.doing("asking where the alerts end"):
            cluster.ends(cluster.partitions(*cluster.topics.all_alerts))

    monitor.add("alerts", pulse, lambda: [Metric.RECORDS_TOTAL.at(read, part="alerts")], look)
    for alert in follow_alerts(kafka):
        if monitor.stop.is_set():
            return
        pulse.beat()
        if alert:
            read += 1
            yield alert


def _list(alert: Alert, as_json: bool) -> None:
    summary = alert.summary
    if as_json:
        print_json(alert.finding)
    elif not sys.stdout.isatty():
        say(f"{headline(summary)}  {summary.message}")
    else:
        click.secho(terminal_safe(headline(summary, _SHORT_ID_CHARS)), bold=True, fg=_COLOURS[summary.state])
        width = max(shutil.get_terminal_size().columns - 4, 20)
        for line in textwrap.wrap(terminal_safe(summary.message), width, break_on_hyphens=False):
            say(f"    {line}")


@command.command("show")
@config_option
@click.argument("prefix", metavar="ID")
@json_option
@key_option
@click.option(
    "--context", type=click.IntRange(0, 100), default=5, show_default=True, help="Calls on each side."
)
@since_option
@until_option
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
    settings, archive, policy = current_settings(), None, None
    try:
        archive = open_archive(None, key_files)
    except ConfigError as error:
        if key_files:
            raise
        warn(f"Reading Kafka only. {error}")
    if settings.policy.file:
        with suppress(ConfigError):  # the evidence says where it lacks the policy
            policy = load_policy(settings.policy.file)
    sources = Sources(settings.kafka, archive, registry_of(settings, wait_seconds=0))
    alert = find_alert(sources, prefix, span_of(since_ns, until_ns))
    exhibits = gather_evidence(alert.summary, sources, context, policy)
    if as_json or (ctx.parent and ctx.parent.params["as_json"]):
        print_json({"finding": alert.finding, "evidence": list(map(asdict, exhibits))})
    else:
        for line in (*describe_alert(alert.summary), *describe_exhibits(exhibits)):
            say(line)
    for note in sources.notes:
        warn(note)
    if archive:
        exit_if_tampered(archive.report)
