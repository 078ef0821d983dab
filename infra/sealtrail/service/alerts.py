"""Lists and follows alerts, and finds the evidence for one."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sealtrail.alerts import (
    AlertFilter,
    Evidence,
    gather_evidence,
    read_alerts,
)
from sealtrail.alerts.queue import DEFAULT_DAYS, AlertQueue, Selection, TriagedAlert
from sealtrail.alerts.sources import Sources
from sealtrail.alerts.text import (
    describe_alert,
    describe_events,
    describe_evidence,
    describe_triage,
    headline,
    standing,
)
from sealtrail.alerts.triage import STATUSES
from sealtrail.base.times import Span, from_ms
from sealtrail.errors import ConfigError
from sealtrail.kafka import KafkaClient, registry_of
from sealtrail.monitoring import Metric
from sealtrail.ocsf import Alert
from sealtrail.policy.load import load_policy
from sealtrail.service.archive import Archive, Report, damage_in, open_archive
from sealtrail.service.cache import default_cache_root
from sealtrail.service.daemons import Heartbeat, Monitor
from sealtrail.service.deployment import Deployment
from sealtrail.service.officers import known_officers
from sealtrail.service.readings import record_reading

__all__ = [
    "DEFAULT_DAYS",
    "STATUSES",
    "AlertFilter",
    "AlertQueue",
    "Evidence",
    "Selection",
    "TriagedAlert",
    "describe_alert",
    "describe_events",
    "describe_evidence",
    "describe_triage",
    "evidence_of",
    "explain_alert",
    "follow_alerts",
    "headline",
    "open_queue",
    "standing",
]

ACTS_REFRESH_SECONDS = 1


class Explanation(NamedTuple):
    found: TriagedAlert
    evidence: list[Evidence]
    notes: list[str]  # which sources could not be read
    report: Report | None  # what reading the archive found; None if only Kafka was read


def open_queue(deployment: Deployment) -> AlertQueue:
    """The alerts and their triage as they are now. Without an archive or a key, only Kafka is read."""
    queue = unread_queue(deployment)
    queue.refresh()
    return queue


def unread_queue(deployment: Deployment) -> AlertQueue:
    archive = None
    with suppress(ConfigError):
        archive = open_archive(deployment)
    return AlertQueue(deployment.settings.kafka, archive, _cache_folder(), lambda: known_officers(deployment))


def follow_alerts(deployment: Deployment, wanted: Selection, monitor: Monitor) -> Iterator[TriagedAlert]:
    """Every wanted alert and update so far, and then each new one, until the monitor's `stop` is set."""
    client, heartbeat, read = KafkaClient(deployment.settings.kafka), Heartbeat(), 0
    queue, refreshed_at = open_queue(deployment), time.monotonic()
    if wanted.needs_triage:
        queue.require_acts()
    for gap in queue.gaps:
        deployment.warn(gap)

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
            if time.monotonic() - refreshed_at > ACTS_REFRESH_SECONDS:
                queue.refresh_acts()
                refreshed_at = time.monotonic()
            yield from filter(wanted.holds, queue.with_triage([published]))


def explain_alert(
    deployment: Deployment, id_prefix: str, span: Span, context: int, key_files: Collection[Path] = ()
) -> Explanation:
    """`span` narrows the search in the archive. `context` is the number of calls on each side."""
    sources, archive = _open_sources(deployment, key_files)
    published = sources.find_alert(id_prefix, span)
    evidence = _read_evidence(deployment, published.alert, sources, context)
    queue = AlertQueue(
        deployment.settings.kafka, archive, _cache_folder(), lambda: known_officers(deployment)
    )
    found = TriagedAlert(published, None)
    if not sources.notes:  # or it would wait for the same outage again
        queue.refresh_acts()
        [found] = queue.with_triage([published])
    return Explanation(found, evidence, sources.notes + queue.gaps, archive.report if archive else None)


def evidence_of(deployment: Deployment, alert: Alert, context: int) -> list[Evidence]:
    """For an alert that is found already. It warns of what it could not read, and of damage."""
    sources, archive = _open_sources(deployment)
    evidence = _read_evidence(deployment, alert, sources, context)
    for note in (*sources.notes, *(damage_in(archive.report) if archive else ())):
        deployment.warn(note)
    return evidence


def _open_sources(deployment: Deployment, key_files: Collection[Path] = ()) -> tuple[Sources, Archive | None]:
    settings, archive = deployment.settings, None
    try:
        archive = open_archive(deployment, None, key_files)
    except ConfigError as error:
        if key_files:
            raise
        deployment.warn(f"Reading Kafka only. {error}")
    return Sources(settings.kafka, archive, registry_of(settings, wait_seconds=0)), archive


def _read_evidence(deployment: Deployment, alert: Alert, sources: Sources, context: int) -> list[Evidence]:
    policy = None
    if policy_file := deployment.settings.policy.file:
        with suppress(ConfigError):  # the evidence has a note wherever it needed the policy
            policy = load_policy(policy_file)
    first, last = (from_ms(ms) for ms in (alert.first_ms, alert.last_ms + 1000))
    record_reading(deployment, "alerts show", Span(first, last))
    return gather_evidence(alert, sources, context, policy)


def _cache_folder() -> Path:
    return default_cache_root().with_name("alerts")
