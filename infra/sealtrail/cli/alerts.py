import sys

import click

from sealtrail.cli.options import config_option, current_settings, json_option
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.signals import stop_on_signals
from sealtrail.detectors.alerts import Alert, Summary, follow_alerts, latest_alerts
from sealtrail.detectors.findings import Activity
from sealtrail.events.times import NS_PER_MS, from_ns


@click.command("alerts")
@config_option
@json_option
@click.option("--follow", is_flag=True, help="Print every update too, and wait for more.")
def command(as_json: bool, follow: bool) -> None:
    """Print the detectors' findings, one a line: each id once, at its latest state."""
    kafka = current_settings().kafka
    if follow:
        for alert in follow_alerts(kafka, stop_on_signals()):
            _show(alert, as_json)
            sys.stdout.flush()
        return
    alerts = latest_alerts(kafka)
    for alert in alerts:
        _show(alert, as_json)
    if not alerts and not as_json:
        warn("No alerts.")


def _show(alert: Alert, as_json: bool) -> None:
    if as_json:
        print_json(alert.finding)
    else:
        say(_line(alert.summary))


def _line(summary: Summary) -> str:
    info = summary.finding_info
    when = from_ns((info.first_seen_time or summary.time) * NS_PER_MS)
    state = "closed" if summary.activity_id == Activity.CLOSE else "open"
    return (
        f"{when:%Y-%m-%dT%H:%M:%SZ}  {info.analytic.name:<11}  {state:<6}  {summary.count:>6,}x  "
        f"{info.uid}  {summary.message}"
    )
