"""Reads the alert topics."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from sealtrail.kafka import KafkaClient
from sealtrail.ocsf import Alert, parse_alert
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class PublishedAlert(NamedTuple):
    alert: Alert
    value: bytes

    def fields(self) -> dict[str, Any]:
        """The whole OCSF finding, exactly as it was published."""
        return msgspec.json.decode(self.value, type=dict[str, Any])


def latest_alerts(kafka: KafkaSettings) -> list[PublishedAlert]:
    """Each id once, at its latest state, the oldest first."""
    return latest_of(filter(None, read_alerts(kafka)))


def latest_of(published: Iterable[PublishedAlert]) -> list[PublishedAlert]:
    latest = {one.alert.uid: one for one in published}
    return sorted(latest.values(), key=lambda one: (one.alert.first_ms, one.alert.uid))


def read_alerts(kafka: KafkaSettings, *, follow: bool = False) -> Iterator[PublishedAlert | None]:
    """Every alert so far, updates included. With `follow` it waits for more, and yields None in pauses."""
    client = KafkaClient(kafka)
    topics = client.topics
    with client.wrap_errors("reading the alerts"):
        for batch in client.read_topics(topics.alerts_and_sigma, group=topics.group("alerts"), follow=follow):
            if batch is None:
                yield None
                continue
            partition, records = batch
            for record in records:
                if alert := parse_alert(record.value):
                    yield PublishedAlert(alert, record.value or b"")
                else:
                    log.warning("Offset %s of %s is not a finding.", record.offset, partition.topic)
