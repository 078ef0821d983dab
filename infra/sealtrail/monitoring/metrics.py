"""Every metric. Dashboards and alert rules rely on these names."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple


class Metric(Enum):
    """Served as `sealtrail_` and the name in lower case. One that ends in TOTAL is a counter."""

    HEALTHY = "1 while the part's loop is turning."
    READY = "1 while nothing keeps the part from its work."
    RECORDS_TOTAL = "Records that the part has read or, for a forwarder, delivered."
    TIME_TO_LOSS_SECONDS = "Until Kafka may delete the oldest record that is in no manifest."
    UNSEALED_RECORDS = "Offsets that are in no manifest."
    UNSEALED_AGE_SECONDS = "Age of the oldest record that is in no manifest."
    TOPIC_PARTITIONS = "Partitions of a sealed topic."
    TOPIC_RETENTION_SECONDS = "The topic's retention.ms."
    TOPIC_UNSAFE = "1 if compaction, a size limit or producers' own times can delete records sooner."
    SEALER_PERIOD_SECONDS = "The setting sealer.period_seconds."
    SEALER_FINDING_TIMESTAMP_SECONDS = "When the sealer last raised a finding of this kind."
    LAG_RECORDS = "Offsets that the part's consumer group has not committed."
    LAG_SECONDS = "Age of the oldest record that the part's consumer group has not committed."
    ALERTS_TOTAL = "New alerts that the rule has raised."
    RECORDS_SET_ASIDE_TOTAL = "Records that the destination would not take."
    RESPONSES_TOTAL = "The gateway's responses, by HTTP status."

    @property
    def served_name(self) -> str:
        return f"sealtrail_{self.name.lower()}"

    def at(self, value: float, **labels: object) -> "Sample":
        return Sample(self, value, {name: str(label) for name, label in labels.items()})


class Sample(NamedTuple):
    metric: Metric
    value: float
    labels: Mapping[str, str]
