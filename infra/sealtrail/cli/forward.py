import re
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import FILE, config_option, current_settings
from sealtrail.cli.output import progress, warn
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import SealtrailError
from sealtrail.forward.destination import RECEIVERS, destination_of
from sealtrail.forward.forwarder import Forwarder
from sealtrail.kafka.registry import registry_of
from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.watches import watch_group
from sealtrail.settings.references import read_value
from sealtrail.settings.sections import DESTINATION_NAME


@click.command("forward")
@config_option
@monitor_options
@click.option("--to", type=click.Choice(list(RECEIVERS), case_sensitive=False), help="The protocol.")
@click.option("--url", help="Where to send.")
@click.option("--name", help="Names the destination's consumer groups. Default: made from the URL.")
@click.option("--secret-file", type=FILE, help="Holds the secret. Default: forward.secret.")
@click.option("--events/--no-events", default=None, help="Send every event too.")
@click.option("--skip", "skipped_ids", metavar="ID", multiple=True, help="Set aside this stuck delivery.")
@click.option("--once", is_flag=True, help="Send all that is there now, then exit.")
def command(
    to: str | None,
    url: str | None,
    name: str | None,
    secret_file: Path | None,
    events: bool | None,
    skipped_ids: tuple[str, ...],
    once: bool,
) -> None:
    """Send alerts to a signed webhook, Splunk HEC or OTLP logs, at least once.

    Options override the settings under [forward].
    """
    if name is not None and not re.match(DESTINATION_NAME, name):
        raise click.BadParameter("use up to 64 letters, digits, _ and -", param_hint="--name")
    settings = current_settings()
    secret = secret_file and read_value("the secret", secret_file)
    given = {"to": to, "url": url, "name": name, "secret": secret, "events": events}
    forward = replace(settings.forward, **{key: value for key, value in given.items() if value is not None})
    if url not in (None, settings.forward.url) and settings.forward.name and name is None:
        raise click.UsageError(
            f"The settings name another URL {settings.forward.name}. Pass that as --name to go on from where "
            "it is, or a new name for a second destination."
        )
    destination = destination_of(forward)
    contents: list[Literal["alerts", "events"]] = ["alerts", "events"] if forward.events else ["alerts"]
    stop = stop_on_signals()
    registry = registry_of(settings, settings.registry.detect_wait_seconds)
    monitor = click.get_current_context().with_resource(monitoring(settings, stop, once=once))
    lanes = [
        Forwarder(
            settings.kafka, destination, content, stop, once=once, skipped_ids=skipped_ids, registry=registry
        )
        for content in contents
    ]
    for lane in lanes:
        watch_group(monitor, settings.kafka, lane.job, lane.topics, lane, partial(_counts, lane))
    warn(f"Forwarding {' and '.join(contents)} to {destination.origin} as {destination.name}.")
    with ThreadPoolExecutor(len(lanes)) as pool, progress("Records sent") as advance:
        runs, shown = [pool.submit(lane.run) for lane in lanes], 0
        while wait(runs, timeout=0.2, return_when=FIRST_EXCEPTION).not_done:
            advance((sent := sum(lane.courier.delivered for lane in lanes)) - shown)
            shown = sent
            if any(run.done() and run.exception() for run in runs):
                stop.set()
                break
    for lane in lanes:
        warn(f"{lane.content}: delivered {lane.courier.delivered:,}, set aside {lane.courier.set_aside:,}")
    for run in runs:
        run.result()
    if once and stop.is_set():
        raise KeyboardInterrupt
    if once and any(lane.courier.set_aside for lane in lanes):
        raise SealtrailError("Some records were set aside. `sealtrail alerts --rule pipeline` names them.")


def _counts(lane: Forwarder) -> dict[Metric, int]:
    return {
        Metric.RECORDS_TOTAL: lane.courier.delivered,
        Metric.RECORDS_SET_ASIDE_TOTAL: lane.courier.set_aside,
    }
