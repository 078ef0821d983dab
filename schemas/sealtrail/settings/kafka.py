"""Topic names, and the librdkafka settings that durability rests on."""

from dataclasses import dataclass
from typing import Any

from sealtrail.errors import UnavailableError
from sealtrail.settings.kafka_client import passed_through
from sealtrail.settings.kafka_trouble import advice, trouble_of
from sealtrail.settings.msk import msk_login
from sealtrail.settings.sections import KafkaSettings, required

RULES = ("allowlist", "credentials", "rejections")
PIPELINE = "pipeline"  # the alert topic on which sealtrail reports about itself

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


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def control(self) -> str:
        return f"{self.prefix}.control"

    @property
    def checkpoints(self) -> str:
        return f"{self.prefix}.checkpoints"

    @property
    def detector_state(self) -> str:
        return f"{self.prefix}.detectors.state"

    @property
    def detector_tallies(self) -> str:
        return f"{self.prefix}.detectors.tallies"

    def alerts(self, rule: str) -> str:
        return f"{self.prefix}.alerts.{rule}"

    @property
    def all_alerts(self) -> tuple[str, ...]:
        return tuple(self.alerts(rule) for rule in (*RULES, PIPELINE))

    def group(self, job: str) -> str:
        return f"{self.prefix}.{job}"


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
    return UnavailableError(f"Kafka at {kafka.bootstrap_servers} failed while {doing} ({cause}). {fix}")
