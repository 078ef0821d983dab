"""The sealed alerts, reviews and operators' actions."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from sealtrail.alerts.acts import Seen
from sealtrail.alerts.triage import Ledger
from sealtrail.base.text import cut
from sealtrail.base.times import Span, from_ms
from sealtrail.ocsf import parse_alert
from sealtrail.officers import Officers
from sealtrail.officers.readings import Reading, read_reading
from sealtrail.reader import Archive, SealedEvent, read_events, read_sealed_alerts
from sealtrail.reader.events import Undecodable
from sealtrail.reports.reviews import NewerReviewError, Review, read_review

MAX_LISTED = 200
MAX_LISTED_REVIEWS = 2000
MAX_TRACKED_ALERTS = 100_000


class Alert(NamedTuple):
    """Only what the page shows is kept, and cut, since a finding may be large."""

    id: str
    rule: str
    first_seen_ms: int
    message: str
    times: int
    seen: Seen


@dataclass
class Alerts:
    """Each id once, at its latest state."""

    latest: dict[bytes, Alert] = field(default_factory=dict)
    more: bool = False
    unreadable: int = 0

    @property
    def by_rule(self) -> Counter[str]:
        return Counter(alert.rule for alert in self.latest.values())

    @property
    def listed(self) -> list[Alert]:
        return sorted(self.latest.values(), key=lambda alert: alert.first_seen_ms)[:MAX_LISTED]


class Action(NamedTuple):
    time: datetime  # the broker's
    by: str
    action: str
    reason: str
    signed: bool
    counts: bool


@dataclass
class Control:
    reviews: list[tuple[Action, Review]] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    readings: list[tuple[Action, Reading]] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    unlisted_reviews: int = 0
    newer_reviews: int = 0
    unlisted_actions: int = 0
    unlisted_readings: int = 0
    unreadable: int = 0


def read_alerts(archive: Archive, span: Span) -> Alerts:
    alerts = Alerts()
    for found in read_sealed_alerts(archive, span):
        if (alert := parse_alert(found.value)) is None:
            alerts.unreadable += 1
            continue
        key = sha256(alert.uid.encode()).digest()
        if key in alerts.latest or len(alerts.latest) < MAX_TRACKED_ALERTS:
            name, message = cut(alert.rule, 40), cut(alert.message, 600)
            alerts.latest[key] = Alert(
                cut(alert.uid, 64), name, alert.first_ms, message, alert.count, Seen.of(alert)
            )
        else:
            alerts.more = True
    return alerts


def read_control(archive: Archive, span: Span) -> Control:
    """A review or an alert's triage may come after the period, so this reads on to the archive's end."""
    control, officers = Control(), archive.acts.officers

    def count(_: Undecodable) -> None:
        control.unreadable += 1

    for found in read_events(archive, "control", Span(span.since, None), on_undecodable=count):
        control.ledger.add(found.event, found.sealed.record.time_ms)
        try:
            review = read_review(found.event)
        except NewerReviewError:
            review = None
            control.newer_reviews += 1
        if review and found.act.counts(officers):
            if (span.since and review.until <= span.since) or (span.until and span.until <= review.since):
                continue
            if len(control.reviews) < MAX_LISTED_REVIEWS:
                control.reviews.append((_action(found, officers), review))
            else:
                control.unlisted_reviews += 1
        elif span.holds(found.sealed.record.time_ms):
            if reading := read_reading(found.event):
                if len(control.readings) < MAX_LISTED:
                    control.readings.append((_action(found, officers), reading))
                else:
                    control.unlisted_readings += 1
            elif len(control.actions) < MAX_LISTED:
                control.actions.append(_action(found, officers))
            else:
                control.unlisted_actions += 1
    return control


def _action(found: SealedEvent, officers: Officers) -> Action:
    event, time = found.event, from_ms(found.sealed.record.time_ms)
    action = event.get("action") or event.get("step") or event["kind"]
    by, reason = str(event.get("agent_id")), str(event.get("reason", ""))
    signed, counts = found.act.is_signed(officers), found.act.counts(officers)
    return Action(time, cut(by, 200), cut(str(action), 200), cut(reason, 600), signed, counts)
