"""Says that a rule has passed over records."""

import logging

from sealtrail.base.partition import Partition
from sealtrail.kafka.client import KafkaClient
from sealtrail.ocsf.alert import pipeline_finding

log = logging.getLogger(__name__)


def report_unjudged(
    cluster: KafkaClient, rule: str, partition: Partition, identity: str, message: str
) -> None:
    log.warning("%s", message)
    notice = pipeline_finding(
        kind="unjudged_records",
        identity=f"{rule}/{identity}",
        message=message,
        time_ms=cluster.broker_time_ms(),
        details={"rule": rule, "topic": partition.topic, "partition": partition.number},
    )
    cluster.notify(notice)
