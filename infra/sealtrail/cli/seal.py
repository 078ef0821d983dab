import threading

import click

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_deployment
from sealtrail.cli.signals import stop_on_signals
from sealtrail.service.seal import run_sealer


@click.command("seal")
@config_option
@monitor_options
@click.option("--once", is_flag=True, help="Seal all that is there now, then exit.")
def command(once: bool) -> None:
    """Chain the records of the events, control and alert topics into locked segments.

    Start more sealers, on any host, to share out the partitions.
    """
    deployment = current_deployment()
    with monitoring(
        deployment.settings, threading.Event() if once else stop_on_signals(), once=once
    ) as monitor:
        run_sealer(deployment, monitor, once=once)
