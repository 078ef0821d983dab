from dataclasses import replace
from pathlib import Path

import click
import msgspec

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import FILE, config_option, current_deployment, json_option
from sealtrail.cli.output import print_json, say
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import UnavailableError
from sealtrail.service.anchor import Anchored, anchor_once, registration, run_anchorer
from sealtrail.service.deployment import Deployment


@click.command("anchor")
@config_option
@monitor_options
@click.option("--once", is_flag=True, help="Anchor all that is sealed now, then exit.")
@click.option(
    "--tsa", "urls", metavar="URL", multiple=True, help="An RFC 3161 authority. Default: anchor.tsa_urls."
)
@click.option("--witness-policy", "policy_file", type=FILE, help="Default: anchor.witness_policy_file.")
@click.option("--registration", "registers", is_flag=True, help="Only print what a witness must register.")
@json_option
def command(
    once: bool, urls: tuple[str, ...], policy_file: Path | None, registers: bool, as_json: bool
) -> None:
    """Have time-stamp authorities and witnesses date what is sealed, after each period.

    With --once it exits 4 if no authority answered, or if the witnesses that did make up no quorum.
    """
    deployment = _with_notaries(current_deployment(), urls, policy_file)
    if registers:
        entry = registration(deployment)
        if as_json:
            print_json(msgspec.to_builtins(entry))
        else:
            say(f"vkey {entry.key}")
            say(f"origin {entry.origin}")
    elif once:
        anchored = anchor_once(deployment)
        if as_json:
            print_json(msgspec.to_builtins(anchored))
        else:
            _print(anchored)
        if not anchored.sufficient:
            raise UnavailableError("Not all that is sealed is attested.", fix="Mend that, and anchor again.")
    elif not deployment.settings.anchor.is_on:
        raise click.UsageError("Name an authority with --tsa, or witnesses with --witness-policy.")
    else:
        with monitoring(deployment.settings, stop_on_signals()) as monitor:
            run_anchorer(deployment, monitor)


def _with_notaries(deployment: Deployment, urls: tuple[str, ...], policy_file: Path | None) -> Deployment:
    settings, anchor = deployment.settings, deployment.settings.anchor
    anchor = msgspec.structs.replace(
        anchor,
        tsa_urls=urls or anchor.tsa_urls,
        witness_policy_file=policy_file or anchor.witness_policy_file,
    )
    return replace(deployment, settings=msgspec.structs.replace(settings, anchor=anchor))


def _print(anchored: Anchored) -> None:
    if anchored.origin is None:
        say("Nothing is sealed yet, so there is nothing to anchor.")
        return
    say(f"Manifests and excisions in {anchored.origin}: {anchored.size:,} ({anchored.new_leaves:,} new).")
    for notary in anchored.notaries:
        say(f"  {notary.name}: {f'attested at {notary.attested_at}' if notary.attested_at else 'failed'}")
