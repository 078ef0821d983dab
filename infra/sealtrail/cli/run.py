from functools import partial
from pathlib import Path

import click

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_deployment, policy_option, rules_option
from sealtrail.cli.output import log
from sealtrail.cli.signals import stop_on_signals
from sealtrail.service.daemons import supervise
from sealtrail.service.detect import run_detectors
from sealtrail.service.seal import run_sealer


@click.command("run")
@config_option
@monitor_options
@policy_option
@rules_option
def command(policy_file: Path | None, rules_dir: Path | None) -> None:
    """Run a sealer and all detectors in one process, until stopped. If one fails, all stop.

    It also anchors, if the settings name an authority or witnesses. It suits one machine. To use more cores,
    start `seal`, `detect` and `anchor` on their own.
    """
    deployment, stop = current_deployment(), stop_on_signals()
    with monitoring(deployment.settings, stop) as monitor:
        jobs = {
            "sealer": partial(run_sealer, deployment, monitor),
            "detectors": partial(run_detectors, deployment, monitor, policy_file, rules_dir=rules_dir),
        }
        if deployment.settings.anchor.is_on:
            from sealtrail.service.anchor import run_anchorer

            jobs["anchorer"] = partial(run_anchorer, deployment, monitor)
        supervise(jobs, stop, on_failure=partial(log.error, "The %s failed, so all is stopping."))
        log.info("The sealer and the detectors have stopped.")
