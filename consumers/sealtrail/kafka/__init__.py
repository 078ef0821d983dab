"""How sealers, detectors, forwarders and commands use Kafka and a Schema Registry.

`reader` reads records. `runner` runs a job in a consumer group, and `resume` says where that job goes on.
`admin`, `client` and `lag` ask about topics and groups, and `transactions` writes atomically.
"""

from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka.lag import LagReader
from sealtrail.kafka.reader import Batch, Reader
from sealtrail.kafka.registry import Registry, registry_of
from sealtrail.kafka.resume import resume_position
from sealtrail.kafka.runner import GroupRunner

__all__ = [
    "Batch",
    "GroupRunner",
    "KafkaClient",
    "LagReader",
    "Reader",
    "Registry",
    "registry_of",
    "resume_position",
]
