"""Reads the alert topics."""

import logging
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sealtrail.detect.state import ABORT_SECONDS
from sealtrail.kafka.client import KafkaClient
from sealtrail.ocsf.alert import Activity
from sealtrail.settings.sections import KafkaSettings

log = logging.getLogger(__name__)


class _Analytic(msgspec.Struct):
    name: str


class _Info(msgspec.Struct):
    uid: str
    analytic: _Analytic
    title: str = ""
    first_seen_time: int = 0
    last_seen_time: int = 0


class _Resource(msgspec.Struct):
    type: str = ""
    name: str = ""


class _Evidence(msgspec.Struct):
    data: dict[str, Any] = {}


class Summary(msgspec.Struct):
    """The fields of a finding that people read."""

    finding_info: _Info
    activity_id: int
    time: int
    message: str = ""
    count: Annotated[int, msgspec.Meta(ge=0)] = 1
    resources: list[_Resource] = []
    evidences: list[_Evidence] = []
    unmapped: dict[str, Any] = {}

    @property
    def first_ms(self) -> int:
        return self.finding_info.first_seen_time or self.time

    @property
    def last_ms(self) -> int:
        return self.finding_info.last_seen_time or self.time

    @property
    def state(self) -> Literal["open", "closed", "notice"]:
        """A notice stands alone, in no episode, so nothing will close it."""
        if self.activity_id == Activity.CLOSE:
            return "closed"
        return "open" if "scope" in self.unmapped else "notice"

    def named(self, kind: str) -> list[str]:
        return [resource.name for resource in self.resources if resource.type == kind]


class Alert(NamedTuple):
    summary: Summary
    value: bytes

    @property
    def finding(self) -> dict[str, Any]:
        return msgspec.json.decode(self.value, type=dict[str, Any])


def parse_alert(value: bytes) -> Alert | None:
    try:
        return Alert(msgspec.convert(msgspec.json.decode(value), Summary), value)
    except (ValueError, RecursionError):
        return None


def latest_alerts(kafka: KafkaSettings) -> list[Alert]:
    """Each id once, at its latest state, the oldest first."""
    return latest_of(alert for alert in _read(kafka, follow=False) if alert)


def latest_of(alerts: Iterable[Alert]) -> list[Alert]:
    latest = {alert.summary.finding_info.uid: alert for alert in alerts}
    return [latest[uid] for uid in sorted(latest, key=lambda uid: (latest[uid].summary.first_ms, uid))]


def follow_alerts(kafka: KafkaSettings) -> Iterator[Alert | None]:
    """Every finding so far, updates included, and then each new one. None in every pause."""
    return _read(kafka, follow=True)


def _read(kafka: KafkaSettings, *, follow: bool) -> Iterator[Alert | None]:
    cluster = KafkaClient(kafka)
    topics = cluster.topics
    with cluster.doing("reading the alerts"):
        for message in cluster.read_committed(
            topics.all_alerts, group=topics.group("alerts"), follow=follow, patience_seconds=ABORT_SECONDS
        ):
            if message is None:
                yield None
                continue
            if alert := parse_alert(message.value() or b""):
                yield alert
            else:
                log.warning("Offset %s of %s is not a finding.", message.offset(), message.topic())
