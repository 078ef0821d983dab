"""The rule for every service that changes something: record the act on the control topic, then act."""

import uuid
from collections.abc import Mapping

from sealtrail.service.deployment import Actor, Deployment
from sealtrail.writer.control import publish_control


def record_act(
    deployment: Deployment,
    actor: Actor,
    action: str,
    reason: str,
    details: Mapping[str, object],
    *,
    exact_details: bool = False,
    event_id: str | None = None,
) -> str:
    """Returns the event's id once Kafka has it. If this raises, the act must not happen.

    Set `exact_details` for details that must match a hash or a signature, and so may not be redacted.
    """
    event_id = event_id or str(uuid.uuid4())
    event = {
        "kind": "operator_action",
        "event_id": event_id,
        "agent_id": actor.name,
        "action": action,
        "reason": reason,
        "details": details,
    }
    publish_control(deployment.settings, event, exact_details=exact_details)
    return event_id
