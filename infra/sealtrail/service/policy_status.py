"""Which version of the policy is published, and which one each detector and guard runs."""

from contextlib import suppress

import msgspec

from sealtrail.detect.activations import ACTIVATIONS_ACTION, PolicyActivations
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.recent import read_newest
from sealtrail.service.fleet import MAX_RECORDS, ActiveAgent, Fleet
from sealtrail.service.officers import open_orders
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import ALL_RULES


class DetectorPolicy(msgspec.Struct):
    rule: str
    # Several while its processes differ, and none if Kafka no longer has the record of its last change.
    policy_sha256: list[str]


class PolicyStatus(msgspec.Struct):
    orders_read: bool
    published: str | None
    detectors: list[DetectorPolicy]
    agents: list[ActiveAgent]
    all_agents_read: bool  # False if the last hour had too many events, or some that name no agent


def read_policy_status(client: KafkaClient, settings: Settings) -> PolicyStatus:
    """Call it within `wrap_errors`."""
    orders, fleet = open_orders(settings, client), Fleet(client)
    published = orders.read().policy
    agents = {sender.described() for sender in fleet.senders() if not sender.is_imported}
    return PolicyStatus(
        orders_read=orders.can_read(client.topics.orders),
        published=published.sha256 if published else None,
        detectors=_detectors(client),
        agents=sorted(agents, key=lambda agent: (agent.agent_id, repr(agent))),
        all_agents_read=not (fleet.is_cut or fleet.unreadable),
    )


def _detectors(client: KafkaClient) -> list[DetectorPolicy]:
    versions: dict[str, dict[object, str]] = {rule: {} for rule in ALL_RULES}
    for _, records, _ in read_newest(client, [client.topics.control], 0, MAX_RECORDS):
        for value in records.values:
            with suppress(FormatError, ValueError, RecursionError):
                if value and (event := decode(value)).get("action") == ACTIVATIONS_ACTION:
                    announced = msgspec.json.decode(event["details"], type=PolicyActivations)
                    for one in announced.activations:
                        versions.get(announced.rule, {})[one.topic_id, one.partition] = one.policy_sha256
    return [DetectorPolicy(rule, sorted(set(found.values()))) for rule, found in versions.items()]
