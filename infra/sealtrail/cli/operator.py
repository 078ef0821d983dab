"""Commands that change something say who did it and why, on the control topic."""

import getpass
import os
from collections.abc import Mapping

import click

from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.settings.sections import Settings


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return f"uid-{os.getuid()}"


by_option = click.option(
    "--by", metavar="NAME", default=_login_name, help="Who is doing this. Default: your login name."
)
reason_option = click.option("--reason", required=True, help="Why. It is sealed with the action.")


def record_action(
    settings: Settings,
    action: str,
    by: str,
    reason: str,
    details: Mapping[str, object],
    *,
    exact_details: bool = False,
) -> str:
    return record_act(Deployment(settings), Actor(by), action, reason, details, exact_details=exact_details)
