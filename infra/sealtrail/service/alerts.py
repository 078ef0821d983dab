"""Lists and follows alerts, and finds the evidence for one."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sealtrail.alerts import (
    AlertFilter,
    Evidence,
    PublishedAlert,
    gather_evidence,
    latest_alerts,
    read_alerts,
)
from sealtrail.alerts.sources import Sources
from sealtrail.alerts.text import describe_alert, describe_evidence, headline
from sealtrail.base.times import Span
from sealtrail.errors import ConfigError
from sealtrail.kafka import KafkaClient, registry_of
from sealtrail.monitoring import Metric
from sealtrail.policy.load import load_policy
from sealtrail.service.archive import Report, open_archive
from sealtrail.service.daemons import Heartbeat, Monitor
from sealtrail.service.deployment import Deployment

__all__ = [
    "AlertFilter",
    "PublishedAlert",
    "describe_alert",
    "describe_evidence",
    "explain_alert",
    "follow_alerts",
    "headline",
    "list_alerts",
]


class Explanation(NamedTuple):
    published: PublishedAlert
    evidence: list[Evidence]
    notes: list[str]  # which sources could not be read
    report: Report | None  # what reading the archive found; None if only Kafka was read


def list_alerts(deployment: Deployment, wanted: AlertFilter) -> tuple[list[PublishedAlert], int]:
    """The wanted alerts, each at its latest state and the oldest first, and how many others there are."""
    latest = latest_alerts(deployment.settings.kafka)
    matching = [one for one in latest if one.alert in wanted]
    return matching, len(latest) - len(matching)


def follow_alerts(deployment: Deployment, wanted: AlertFilter, monitor: Monitor) -> Iterator[PublishedAlert]:
    """Every wanted alert and update so far, and then each new one, until the monitor's `stop` is set."""
    client, heartbeat, read = KafkaClient(deployment.settings.kafka), Heartbeat(), 0

    def probe() -> None:  # to a reader, a Kafka that is away looks like one with no new alerts
        with client.wrap_errors("asking where the alerts end"):
            client.ends(client.partitions(*client.topics.all_alerts))

    monitor.add("alerts", heartbeat, lambda: [Metric.RECORDS_TOTAL.at(read, part="alerts")], probe)
    for published in read_alerts(client.kafka, follow=True):
        if monitor.stop.is_set():
            return
        heartbeat.beat()
        if published:
            read += 1
            if published.alert in wanted:
                yield published


def explain_alert(
    deployment: Deployment, id_prefix: str, span: Span, context: int, key_files: Collection[Path] = ()
) -> Explanation:
    """`span` narrows the search in the archive. `context` is the number of calls on each side."""
    settings, archive, policy = deployment.settings, None, None
    try:
        archive = open_archive(deployment, None, key_files)
    except ConfigError as error:
        if key_files:
            raise
        deployment.warn(f"Reading Kafka only. {error}")
    if settings.policy.file:
        with suppress(ConfigError):  # the evidence has a note wherever it needed the policy
            policy = load_policy(settings.policy.file)
    sources = Sources(settings.kafka, archive, registry_of(settings, wait_seconds=0))
    published = sources.find_alert(id_prefix, span)
    evidence = gather_evidence(published.alert, sources, context, policy)
    return Explanation(published, evidence, sources.notes, archive.report if archive else None)
