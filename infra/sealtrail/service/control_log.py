"""The rule for every service that changes something: record the act on the control topic, then act."""

import uuid
from collections.abc import Mapping
from functools import partial

from sealtrail.errors import SealtrailError
from sealtrail.events.schema import Event
from sealtrail.officers.acts import NEED_OFFICER, signed_attributes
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

    It signs the act if the actor has a signer, and refuses one that needs an officer if they are none.
    Set `exact_details` for details that must match a hash or a signature, and so may not be redacted.
    """
    if action in NEED_OFFICER:
        from sealtrail.service.officers import require_officer  # `rollback` runs without the `server` extra

        require_officer(deployment, actor, action)
    event_id = event_id or str(uuid.uuid4())
    event = {
        "kind": "operator_action",
        "event_id": event_id,
        "agent_id": actor.name,
        "action": action,
        "reason": reason,
        "details": details,
    }
    sign = partial(_signed_attributes, deployment, actor)
    publish_control(deployment.settings, event, exact_details=exact_details, attributes_of=sign)
    return event_id


def _signed_attributes(deployment: Deployment, actor: Actor, event: Event) -> str:
    if actor.signer is None:
        return ""
    try:
        from sealtrail.kafka.admin import Admin
    except ImportError:
        deployment.warn("This is not signed, since signing needs the [server] extra.")
        return ""
    admin = Admin(deployment.settings.kafka)
    with admin.wrap_errors("looking up the control topic"):
        topic_id = admin.topic_id(admin.topics.control)
    try:
        return signed_attributes(event, topic_id, actor.signer)
    except SealtrailError as error:
        if event["action"] in NEED_OFFICER:
            raise
        deployment.warn(f"This is not signed. {error}")  # a hold or a stop must not wait for a key service
        return ""
