"""The topics of a deployment, and the settings that each must have."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from sealtrail.errors import ConfigError
from sealtrail.kafka_client import client_config, kafka_unavailable
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

_HOUR_MS = 3_600_000
_NEVER_COMPACTED = {
    "cleanup.policy": "delete",
    "message.timestamp.type": "LogAppendTime",
    "retention.ms": str(7 * 24 * _HOUR_MS),
    "retention.bytes": "-1",
}
# Agents read these topics in their own process, where nothing but the broker limits what a batch unpacks to.
_UNPACKED = {"compression.type": "uncompressed"}
_AS_SENT = {"compression.type": "producer"}
_NEWEST_PER_KEY = {
    "cleanup.policy": "compact",
    "message.timestamp.type": "LogAppendTime",
    "min.compaction.lag.ms": str(_HOUR_MS),
    "segment.ms": str(_HOUR_MS),
}
# A detector reads its whole state topic whenever partitions move, so that topic is kept short.
_SOON_COMPACTED = {
    "cleanup.policy": "compact",
    "message.timestamp.type": "LogAppendTime",
    "segment.ms": str(10 * 60_000),
    "delete.retention.ms": str(_HOUR_MS),
}
# A managed service may refuse these, and then decides them itself. The first matters least.
_DISPENSABLE = (
    "segment.ms",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "compression.type",
    "unclean.leader.election.enable",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
)
_REFUSALS = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST)


class TopicPlan(NamedTuple):
    name: str
    partitions: int
    config: Mapping[str, str]


def plan_topics(topics: Topics, partitions: int) -> list[TopicPlan]:
    """Every topic there can be. `partitions` is for the events topics. The others are small, and have one."""
    return [
        TopicPlan(topics.events, partitions, _NEVER_COMPACTED | _AS_SENT),
        TopicPlan(topics.control, 1, _NEVER_COMPACTED),
        *(TopicPlan(name, 1, _NEVER_COMPACTED) for name in topics.alerts_and_sigma),
        TopicPlan(topics.checkpoints, 1, _NEWEST_PER_KEY),
        TopicPlan(topics.detector_state, 1, _SOON_COMPACTED),
        TopicPlan(topics.detector_tallies, 1, _NEVER_COMPACTED),
        TopicPlan(topics.detector_hits, 1, _NEVER_COMPACTED),
        TopicPlan(topics.orders, 1, _NEWEST_PER_KEY | _UNPACKED),
        TopicPlan(topics.session_stops, 1, _NEVER_COMPACTED | _UNPACKED),
        TopicPlan(topics.erasable_events, partitions, _NEVER_COMPACTED | _AS_SENT),
    ]


def create_topics(kafka: KafkaSettings, *, partitions: int, replicas: int) -> None:
    """Create every topic but the erasable one, whose creation is an act of its own."""
    topics = Topics(kafka.topic_prefix)
    plans = [plan for plan in plan_topics(topics, partitions) if plan.name != topics.erasable_events]
    create_planned(kafka, plans, replicas)


def create_planned(kafka: KafkaSettings, plans: Sequence[TopicPlan], replicas: int) -> set[str]:
    """Create the topics that are missing, leave the others as they are, and wait until all are served.

    Returns the settings that the service refused, and that some topic therefore lacks.
    """
    durability = {"min.insync.replicas": str(min(replicas, 2)), "unclean.leader.election.enable": "false"}
    admin = AdminClient(client_config(kafka))
    left_out = _create(
        admin, kafka, [plan._replace(config={**plan.config, **durability}) for plan in plans], replicas
    )
    deadline = time.monotonic() + kafka.timeout_seconds
    while not _are_served(admin, [plan.name for plan in plans], kafka.timeout_seconds):
        if time.monotonic() > deadline:
            raise kafka_unavailable(kafka, "waiting for the topics", "a partition has no leader")
        time.sleep(0.02)
    return {one.name for one in left_out if one.was_named or not _set(admin, one, kafka.timeout_seconds)}


class _LeftOut(NamedTuple):
    topic: str
    name: str
    value: str
    was_named: bool  # by the refusal. Otherwise leaving it out was a guess.


def _create(
    admin: AdminClient, kafka: KafkaSettings, plans: list[TopicPlan], replicas: int
) -> list[_LeftOut]:
    """Asks again for each topic that is refused, with one setting fewer."""
    waiting, left_out = {plan.name: (plan.partitions, dict(plan.config)) for plan in plans}, []
    while waiting:
        asked = [NewTopic(name, count, replicas, config=config) for name, (count, config) in waiting.items()]
        for topic, creation in admin.create_topics(asked, request_timeout=kafka.timeout_seconds).items():
            try:
                creation.result()
            except KafkaException as failure:
                code, cause, config = failure.args[0].code(), failure.args[0].str(), waiting[topic][1]
                if code in _REFUSALS and (names := [name for name in _DISPENSABLE if name in config]):
                    # A refusal may go on to list the settings that are allowed.
                    name = min((name for name in names if name in cause), key=cause.find, default=names[0])
                    left_out.append(_LeftOut(topic, name, config.pop(name), name in cause))
                    continue
                if code in (*_REFUSALS, KafkaError.INVALID_REPLICATION_FACTOR, KafkaError.INVALID_PARTITIONS):
                    needed = " and ".join(f"{name}={value}" for name, value in config.items())
                    raise ConfigError(
                        f"Kafka at {kafka.bootstrap_servers} refuses to create the topic {topic} ({cause}).",
                        fix=f"Check --replicas and --partitions. The service must also allow {needed}.",
                    ) from None
                if code != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise kafka_unavailable(kafka, f"creating the topic {topic}", cause, admin) from None
                left_out = [one for one in left_out if one.topic != topic]
            del waiting[topic]
    return left_out


def _set(admin: AdminClient, setting: _LeftOut, timeout_seconds: float) -> bool:
    entry = ConfigEntry(setting.name, setting.value, incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource(ResourceType.TOPIC, setting.topic, incremental_configs=[entry])
    with suppress(KafkaException):
        admin.incremental_alter_configs([topic], request_timeout=timeout_seconds)[topic].result()
        return True
    return False


def _are_served(admin: AdminClient, names: list[str], timeout_seconds: float) -> bool:
    """Metadata names a leader before that broker has opened the log, so ask each for its offsets."""
    try:
        known = admin.list_topics(timeout=timeout_seconds).topics
        if not all(name in known and known[name].partitions for name in names):
            return False
        ends = {
            TopicPartition(name, partition): OffsetSpec.latest()  # type: ignore[no-untyped-call]
            for name in names
            for partition in known[name].partitions
        }
        answers = admin.list_offsets(ends, request_timeout=timeout_seconds).values()
        return all(answer.result().offset >= 0 for answer in answers)  # a silent leader gives a negative one
    except KafkaException:
        return False
