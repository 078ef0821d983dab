"""Topic names, and the librdkafka settings that durability rests on."""

from typing import Any

from sealtrail.errors import UnavailableError
from sealtrail.kafka_client.error_log import advice
from sealtrail.kafka_client.error_log import error_log_of as trouble_of
from sealtrail.kafka_client.msk import msk_login
from sealtrail.kafka_client.passthrough import passed_through
from sealtrail.settings.sections import KafkaSettings, required

_PRODUCER = {
    "acks": "all",
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Java clients partition
    "allow.auto.create.topics": False,
}
_CONSUMER = {
    "auto.offset.reset": "error",  # never jump over records in silence
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "check.crcs": True,
    "allow.auto.create.topics": False,
}


def client_config(kafka: KafkaSettings) -> dict[str, Any]:
    """What every client needs, admin clients included."""
    return {
        "client.id": "sealtrail",
        "enable.metrics.push": False,
        **passed_through(kafka),
        "bootstrap.servers": required(kafka.bootstrap_servers, "kafka.bootstrap_servers"),
        **(msk_login(kafka.msk_iam_region) if kafka.msk_iam_region else {}),
        "logger": trouble_of(kafka),  # or librdkafka repeats itself on stderr
    }


def producer_config(kafka: KafkaSettings) -> dict[str, Any]:
    timeout_ms = int(kafka.timeout_seconds * 1000)
    return {"message.timeout.ms": timeout_ms, **client_config(kafka), **_PRODUCER}


def consumer_config(kafka: KafkaSettings, *, group: str, committed_only: bool) -> dict[str, Any]:
    """Events are read uncommitted, so that an aborted transaction hides nothing; alerts committed."""
    isolation = "read_committed" if committed_only else "read_uncommitted"
    return {**client_config(kafka), **_CONSUMER, "group.id": group, "isolation.level": isolation}


def kafka_unavailable(kafka: KafkaSettings, doing: str, cause: object, admin: Any = None) -> UnavailableError:
    """Pass the admin client that failed: nothing else polls it, so it has yet to tell why."""
    if admin is not None:
        admin.poll(0)
    cause = trouble_of(kafka).described(cause)
    fix = advice(cause) or (
        "Check that the broker is up and that kafka.bootstrap_servers, its security.protocol and its "
        "credentials are right, then try again."
    )
    return UnavailableError(f"Kafka at {kafka.bootstrap_servers} failed while {doing} ({cause}).", fix=fix)
