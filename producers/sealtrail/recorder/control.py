"""Writes policy versions and operator actions to the control topic."""

from collections.abc import Mapping
from typing import Any

from sealtrail.privacy import Redactor, open_redactor
from sealtrail.recorder.kafka_sink import KafkaSink
from sealtrail.recorder.writer import EventWriter
from sealtrail.settings.kafka import Topics
from sealtrail.settings.sections import Settings


def publish_control(settings: Settings, event: Mapping[str, Any], redactor: Redactor | None = None) -> None:
    """Return once Kafka has the event, or raise UnavailableError. It stands alone, in no stream.

    publish_control(settings, {"kind": "operator_action", "agent_id": "detect", "action": "policy_loaded"})
    """
    redactor = redactor or open_redactor(settings)
    sink = KafkaSink(settings.kafka, Topics(settings.kafka.topic_prefix).control)
    with EventWriter(sink, redactor=redactor, numbered=False, report_losses=False) as writer:
        writer.confirm(writer.write(event))
