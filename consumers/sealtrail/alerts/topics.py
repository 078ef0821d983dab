"""Reads the alert topics, and picks alerts by rule, agent or time."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from sealtrail.base.times import Span
from sealtrail.kafka import KafkaClient
from sealtrail.ocsf import Alert, bounded, parse_alert
from sealtrail.policy.model import Patterns
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class PublishedAlert(NamedTuple):
    alert: Alert
    value: bytes

    def fields(self) -> dict[str, Any]:
        """The whole OCSF finding, exactly as it was published."""
        return msgspec.json.decode(self.value, type=dict[str, Any])


class AlertFilter:
    """An empty criterion lets all through. An agent is given by its id or by a pattern."""

    def __init__(self, rules: Collection[str], agents: Collection[str], span: Span) -> None:
        self._rules = rules
        self._ids = set(map(bounded, agents))
        self._patterns = Patterns(agents)
        self._from, self._to = Span(span.since, None), Span(None, span.until)

    def __contains__(self, alert: Alert) -> bool:
        agents = alert.named("agent")
        return (
            (not self._rules or alert.rule in self._rules)
            and (not self._ids or any(agent in self._ids or agent in self._patterns for agent in agents))
            and self._from.holds(alert.last_ms)
            and self._to.holds(alert.first_ms)
        )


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
