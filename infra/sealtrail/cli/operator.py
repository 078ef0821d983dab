"""Commands that change something say who did it and why, on the control topic."""

import getpass
import os
import uuid
from collections.abc import Mapping

import click

from sealtrail.settings.sections import Settings
from sealtrail.writer.control import publish_control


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
    """Returns the event's id once Kafka has it. Call it first, so that no action goes unrecorded."""
    event_id = str(uuid.uuid4())
    event = {
        "kind": "operator_action",
        "event_id": event_id,
        "agent_id": by,
        "action": action,
        "reason": reason,
        "details": details,
    }
    publish_control(settings, event, exact_details=exact_details)
    return event_id
