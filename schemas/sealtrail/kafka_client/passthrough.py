"""Which of the user's librdkafka settings pass through, and under which names."""

from typing import Any

from sealtrail.errors import ConfigError
from sealtrail.settings.sections import KafkaSettings

# With one name for each setting, the user's value cannot slip past ours under another.
_ALIASES = {
    "auto.commit.enable": "enable.auto.commit",
    "compression.codec": "compression.type",
    "delivery.timeout.ms": "message.timeout.ms",
    "message.send.max.retries": "retries",
    "metadata.broker.list": "bootstrap.servers",
    "queue.buffering.max.ms": "linger.ms",
    "request.required.acks": "acks",
    "sasl.mechanisms": "sasl.mechanism",
}
# Elsewhere librdkafka takes "topic." as an optional prefix.
_BEGIN_WITH_TOPIC = ("topic.metadata.", "topic.blacklist")
_RESERVED = {
    "an acknowledged event could be lost, repeated or out of order": (
        "acks",
        "delivery.report.only.error",
        "enable.idempotence",
        "partitioner",
        "queuing.strategy",
        "retries",
        "test.mock.num.brokers",
    ),
    "records could be passed over, or read when damaged": (
        "auto.offset.reset",
        "check.crcs",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.partition.eof",
        "isolation.level",
        "offset.store.method",
        "topic.blacklist",
    ),
    "processes rely on it to take over from each other": (
        "group.id",
        "group.instance.id",
        "group.protocol",
        "partition.assignment.strategy",
        "transaction.timeout.ms",
        "transactional.id",
    ),
    "old protocols drop headers and times": ("api.version.request", "broker.version.fallback"),
    "a topic made on first use has the wrong settings": ("allow.auto.create.topics",),
    "kafka.timeout_seconds and recorder.retry_seconds set it": ("message.timeout.ms",),
    "kafka.bootstrap_servers sets it": ("bootstrap.servers",),
    "it is for programs, not for settings": ("default.topic.config", "logger", "on_commit", "on_delivery"),
}
_REASONS = {name: reason for reason, names in _RESERVED.items() for name in names}


def passed_through(kafka: KafkaSettings) -> dict[str, Any]:
    settings = {}
    for typed, value in kafka.client.items():
        name = typed if typed.startswith(_BEGIN_WITH_TOPIC) else typed.removeprefix("topic.")
        name = _ALIASES.get(name, name)
        if reason := _REASONS.get("logger" if name.endswith("_cb") else name):
            raise ConfigError(f"[kafka.client] may not set {typed}: {reason}.", fix="Remove it.")
        settings[name] = value
    if kafka.msk_iam_region:
        _require_no_other_login(settings)
    else:
        _require_protocol(settings)
    return settings


def _require_protocol(settings: dict[str, Any]) -> None:
    """librdkafka would connect without the login or the encryption, and only log that."""
    protocol = str(settings.get("security.protocol", "plaintext")).upper()
    for name in settings:
        if name.startswith(("sasl.", "ssl.")) and (layer := name.partition(".")[0].upper()) not in protocol:
            raise ConfigError(
                f"[kafka.client] sets {name}, but its security.protocol does not use {layer}. Set "
                '"security.protocol" to "SASL_SSL", or to "SSL" if there is no SASL login.'
            )


def _require_no_other_login(settings: dict[str, Any]) -> None:
    for name in settings:
        if name.startswith("sasl.") or name == "security.protocol":
            raise ConfigError(
                "kafka.msk_iam_region sets the login itself.", fix=f"Remove {name} from [kafka.client]."
            )
