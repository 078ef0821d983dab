"""The one order that a detector can give: to stop the session on which a rule has fired."""

import msgspec

from sealtrail.base.times import now_ms
from sealtrail.kafka import KafkaClient
from sealtrail.ocsf.alert import bounded, stable_uid
from sealtrail.orders.format import MAX_NAME_CHARS, SESSION_STOP_MS, SESSION_STOP_PREFIX, SessionStop
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.orders import STOP_ACTION, publish_order

DETECTORS = Actor("sealtrail-detect")


def stop_session(
    deployment: Deployment, *, rule: str, alert_uid: str, agent_id: str, session_id: str, time_ms: int
) -> str | None:
    """Returns the order's id, or warns why there is none. `time_ms` is the broker's time of the match.

    The same alert and session give the same id, so a detector may repeat this, and a resumed stop stays so.
    """

    def passed_over(cause: str) -> None:
        deployment.warn(f"Alert {alert_uid} stops no session: {cause}.")

    if not all(0 < len(name) <= MAX_NAME_CHARS for name in (agent_id, session_id)):
        passed_over("its event names none")
        return None
    if (until_ms := time_ms + SESSION_STOP_MS) <= now_ms():
        passed_over("its event is over a week old")
        return None
    order_id = SESSION_STOP_PREFIX + stable_uid(alert_uid, agent_id, session_id)[:16]
    order = SessionStop(order_id, bounded(rule) or "a rule", alert_uid, agent_id, session_id, until_ms)
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("stopping a session"):
        if not client.in_use([topic := client.topics.session_stops]):
            passed_over(
                f"the topic {topic} is missing or forbidden. Run `sealtrail init`, and grant what "
                "`sealtrail permissions detector` prints"
            )
            return None
        # The ids come from an event, so they are redacted already.
        details = msgspec.to_builtins(order)
        record_act(deployment, DETECTORS, STOP_ACTION, order.rule, details, exact_details=True)
        publish_order(client, order)
    return order_id
