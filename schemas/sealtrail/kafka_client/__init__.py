"""What producers and consumers share about a Kafka client: its settings, its errors and its liveness.

It imports no client. The caller passes one in.
"""

from sealtrail.kafka_client.config import client_config, consumer_config, kafka_unavailable, producer_config
from sealtrail.kafka_client.liveness import ReplaceableClient

__all__ = ["ReplaceableClient", "client_config", "consumer_config", "kafka_unavailable", "producer_config"]
