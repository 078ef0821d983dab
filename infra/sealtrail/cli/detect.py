from pathlib import Path

import click

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_deployment, policy_option, rules_option
from sealtrail.cli.signals import stop_on_signals
from sealtrail.service.detect import run_detectors
from sealtrail.settings.topics import ALL_RULES, SIGMA


@click.command("detect")
@config_option
@monitor_options
@click.option("--once", is_flag=True, help="Judge all that is there now, then exit.")
@click.option(
    "--rule",
    "rules",
    type=click.Choice((*ALL_RULES, SIGMA), case_sensitive=False),
    multiple=True,
    help="Run only this rule; `sigma` is all the Sigma rules. May be repeated.",
)
@policy_option
@rules_option
def command(once: bool, rules: tuple[str, ...], policy_file: Path | None, rules_dir: Path | None) -> None:
    """Apply the policy's rules and your Sigma rules to the events, and publish alerts."""
    deployment, stop = current_deployment(), stop_on_signals()
    with monitoring(deployment.settings, stop, once=once) as monitor:
        run_detectors(deployment, monitor, policy_file, rules, once=once, rules_dir=rules_dir)
    if once and stop.is_set():
        raise KeyboardInterrupt
