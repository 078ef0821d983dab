"""Commands that change something say who did it and why, on the control topic."""

import getpass
import os
from collections.abc import Mapping

import click

from sealtrail.recorder.control import publish_control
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
    settings: Settings, action: str, by: str, reason: str, details: Mapping[str, object]
) -> None:
    """Returns once Kafka has acknowledged it. Call it first, so that no action goes unrecorded."""
    event = {
        "kind": "operator_action",
        "agent_id": by,
        "action": action,
        "reason": reason,
        "details": details,
    }
    publish_control(settings, event)
