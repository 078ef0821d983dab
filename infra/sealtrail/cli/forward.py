import re
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from sealtrail.cli.alert_options import rule_option, severity_option
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import FILE, config_option, current_deployment
from sealtrail.cli.signals import stop_on_signals
from sealtrail.service.forward import EXPORTERS, destination_of, run_forwarders
from sealtrail.settings.load import read_value
from sealtrail.settings.sections import DESTINATION_NAME


@click.command("forward")
@config_option
@monitor_options
@click.option("--to", type=click.Choice(list(EXPORTERS), case_sensitive=False), help="The protocol.")
@click.option("--url", help="Where to send.")
@click.option("--name", help="Names the destination's consumer groups. Default: made from the URL.")
@click.option("--secret-file", type=FILE, help="Holds the secret, or Slack's URL. Default: forward.secret.")
@click.option("--events/--no-events", default=None, help="Send every event too.")
@click.option("--approvals/--no-approvals", default=None, help="Announce the calls that wait for approval.")
@click.option("--alerts/--no-alerts", default=None, help="Send alerts, which is the default.")
@rule_option
@severity_option
@click.option("--skip", "skipped_ids", metavar="ID", multiple=True, help="Set aside this stuck delivery.")
@click.option("--once", is_flag=True, help="Send all that is there now, then exit.")
def command(
    to: str | None,
    url: str | None,
    name: str | None,
    secret_file: Path | None,
    events: bool | None,
    approvals: bool | None,
    alerts: bool | None,
    rules: tuple[str, ...],
    min_severity: str | None,
    skipped_ids: tuple[str, ...],
    once: bool,
) -> None:
    """Send alerts to a signed webhook, Slack, Splunk HEC or OTLP logs, at least once.

    Options override the settings under [forward].
    """
    if name is not None and not re.match(DESTINATION_NAME, name):
        raise click.BadParameter("use up to 64 letters, digits, _ and -", param_hint="--name")
    deployment = current_deployment()
    settings = deployment.settings
    secret = secret_file and read_value("the secret", secret_file)
    given: dict[str, Any] = {"to": to, "url": url, "name": name, "secret": secret, "events": events}
    given |= {"rules": rules or None, "min_severity": min_severity, "approvals": approvals, "alerts": alerts}
    forward = replace(settings.forward, **{key: value for key, value in given.items() if value is not None})
    if url not in (None, settings.forward.url) and settings.forward.name and name is None:
        raise click.UsageError(
            f"The settings name another URL {settings.forward.name}. Pass that as --name to go on from where "
            "it is, or a new name for a second destination."
        )
    destination = destination_of(forward)
    with monitoring(settings, stop := stop_on_signals(), once=once) as monitor:
        run_forwarders(deployment, destination, monitor, once=once, skipped_ids=skipped_ids)
    if once and stop.is_set():
        raise KeyboardInterrupt
