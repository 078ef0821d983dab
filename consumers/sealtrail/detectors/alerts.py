"""Reads the alert topics."""

import logging
import threading
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec

from sealtrail.detectors.cluster import Cluster
from sealtrail.detectors.store import ABORT_SECONDS
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class _Analytic(msgspec.Struct):
    name: str


class _Info(msgspec.Struct):
    uid: str
    analytic: _Analytic
    first_seen_time: int = 0


class Summary(msgspec.Struct):
    """The fields of a finding that people read."""

    finding_info: _Info
    activity_id: int
    time: int
    message: str = ""
    count: Annotated[int, msgspec.Meta(ge=0)] = 1


class Alert(NamedTuple):
    summary: Summary
    value: bytes

    @property
    def finding(self) -> dict[str, Any]:
        return msgspec.json.decode(self.value, type=dict[str, Any])


def latest_alerts(kafka: KafkaSettings) -> list[Alert]:
    """Each id once, at its latest state, the oldest first."""
    latest = {alert.summary.finding_info.uid: alert for alert in _read(kafka, follow=False) if alert}
    return [
        latest[uid]
        for uid in sorted(latest, key=lambda uid: (latest[uid].summary.finding_info.first_seen_time, uid))
    ]


def follow_alerts(kafka: KafkaSettings, stop: threading.Event) -> Iterator[Alert]:
    """Every finding so far, updates included, and then each new one until `stop` is set."""
    for alert in _read(kafka, follow=True):
        if stop.is_set():
            return
        if alert is not None:
            yield alert


def _read(kafka: KafkaSettings, *, follow: bool) -> Iterator[Alert | None]:
    cluster = Cluster(kafka)
    topics = cluster.topics
    with cluster.doing("reading the alerts"):
        for message in cluster.read_committed(
            topics.all_alerts, group=topics.group("alerts"), follow=follow, patience_seconds=ABORT_SECONDS
        ):
            if message is None:
                yield None
                continue
            value = message.value() or b""
            try:
                summary = msgspec.convert(msgspec.json.decode(value), Summary)
            except (ValueError, RecursionError):
                log.warning("Offset %s of %s is not a finding.", message.offset(), message.topic())
            else:
                yield Alert(summary, value)
