"""The alerts with their triage, rebuilt from the archive and from Kafka."""

import bisect
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sealtrail.alerts.acts import MAX_ID_CHARS
from sealtrail.alerts.filters import AlertFilter
from sealtrail.alerts.history import ActHistory, TopicHistory
from sealtrail.alerts.silences import Silence
from sealtrail.alerts.topics import PublishedAlert, latest_of
from sealtrail.alerts.triage import Status, Triage
from sealtrail.archive.manifests import partitions_in
from sealtrail.base.times import now_ms, to_ms
from sealtrail.errors import InvalidInputError, NotFoundError, UnavailableError
from sealtrail.kafka import KafkaClient
from sealtrail.ocsf import Alert, parse_alert
from sealtrail.officers import Officers
from sealtrail.reader import Archive
from sealtrail.settings.sections import KafkaSettings

DEFAULT_DAYS = 30  # how far back the archive is read, unless the caller names a time
NOBODY = "nobody"
_LISTED_IDS = 5
_OCSF_STATUS = {"new": (1, "New"), "acknowledged": (2, "In Progress"), "closed": (4, "Resolved")}

log = logging.getLogger(__name__)


class TriagedAlert(NamedTuple):
    published: PublishedAlert
    triage: Triage | None  # None if the acts could not be read
    silenced_by: str | None = None  # the id of a standing silence that matches it

    @property
    def alert(self) -> Alert:
        return self.published.alert

    def fields(self) -> dict[str, Any]:
        """The OCSF finding as it was published, with its triage added."""
        fields = self.published.fields()
        unmapped = {name: value for name, value in self.alert.unmapped.items() if name != "triage"}
        if self.triage:
            fields["status_id"], fields["status"] = _OCSF_STATUS[self.triage.status]
            unmapped["triage"] = {**self.triage.fields(), "silenced_by": self.silenced_by}
        return {**fields, "unmapped": unmapped}


class Selection(NamedTuple):
    """An empty criterion lets all through. The assignee `nobody` stands for alerts that have none."""

    alerts: AlertFilter = AlertFilter()
    statuses: Collection[Status] = ()
    assignees: Collection[str] = ()

    @property
    def needs_triage(self) -> bool:
        return bool(self.statuses or self.assignees)

    def holds(self, one: TriagedAlert) -> bool:
        if one.triage is None:
            return one.alert in self.alerts and not self.needs_triage
        names = [name.strip().casefold() for name in self.assignees]
        return (
            one.alert in self.alerts
            and (not self.statuses or one.triage.status in self.statuses)
            and (not names or (one.triage.assignee or NOBODY).casefold() in names)
        )


class AlertQueue:
    """A program that runs for long keeps one and calls `refresh`, which reads only what is new.

    It is for one thread at a time, and needs an `Archive` of its own. `cache` is a folder for sealed days.
    `gaps` says what could not be read, and `archive.report` what is damaged.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        archive: Archive | None,
        cache: Path | None = None,
        officers: Callable[[], Officers] = Officers,
    ) -> None:
        self._cache, self._found_heads = cache, False
        self.archive = archive
        self.gaps: list[str] = []
        self._client = client = KafkaClient(kafka)
        group = client.topics.group("alerts")
        self._acts = ActHistory(client, group, officers)
        self._history = TopicHistory(client, client.topics.alerts_and_sigma, group, "alerts")
        self._from_kafka: dict[str, PublishedAlert] = {}
        self._from_archive: dict[str, PublishedAlert] = {}
        self._acts_outage: UnavailableError | None = None
        self._archive_outage: UnavailableError | None = None
        self._untaken: set[str] = set()
        self._taken_silences: list[Silence] = []

    @property
    def has_dropped(self) -> bool:
        """Whether Kafka no longer has every alert."""
        return self._history.has_dropped

    def refresh(self) -> None:
        with self._usable_archive() as archive:
            # First, or the archive would hold newer records than Kafka gave, and be read for nothing.
            if archive and not self._found_heads:
                events = self._client.topics.all_events  # these may have hundreds of partitions
                wanted = (one for one in partitions_in(archive.store) if one.topic not in events)
                archive.heads = {partition: archive.chain(partition).head() for partition in wanted}
                self._found_heads = True
        with self._client.wrap_errors("reading the alerts"):
            for partition, record in self._history.read_new():
                if alert := parse_alert(record.value):
                    self._from_kafka[alert.uid] = PublishedAlert(alert, record.value or b"")
                    self._untaken.add(alert.uid)
                else:
                    log.warning("Offset %s of %s is not a finding.", record.offset, partition.topic)
        self.refresh_acts()

    def refresh_acts(self) -> None:
        try:
            self._acts.refresh()
            self._acts_outage = None
        except UnavailableError as error:
            self._acts_outage = error
            self._note(f"The control topic could not be read, so no triage is shown. {error}")

    def forget_outages(self) -> None:
        """From now on it asks again what has failed."""
        self._acts_outage = self._archive_outage = None
        self.gaps = []

    def require_acts(self) -> None:
        if self._acts_outage:
            raise self._acts_outage

    def select(self, wanted: Selection) -> tuple[list[TriagedAlert], int]:
        """The wanted alerts, the oldest first, and how many others there are."""
        if wanted.needs_triage:
            self.require_acts()
        since = wanted.alerts.span.since
        since_ms = to_ms(since) if since else default_since_ms()
        self._reach_back(since_ms)
        older = (one for one in self._from_archive.values() if one.alert.last_ms >= since_ms)
        known = latest_of((*older, *self._from_kafka.values()))
        candidates = self.with_triage([one for one in known if one.alert in wanted.alerts])
        matching = list(filter(wanted.holds, candidates))
        return matching, len(known) - len(matching)

    def take_changed(self, since_ms: int | None = None) -> list[TriagedAlert]:
        """The alerts that are new, or may stand otherwise, since the last call. Outages go into `gaps`."""
        self._reach_back(min(default_since_ms(), now_ms() if since_ms is None else since_ms))
        touched = self._acts.ledger.touched
        if (silences := self.silences()) != self._taken_silences:
            self._untaken.update(self._from_archive, self._from_kafka)
        ids = self._untaken | touched
        if any(len(uid) == MAX_ID_CHARS for uid in touched):  # an act cuts a longer id
            ids.update(uid for uid in (*self._from_archive, *self._from_kafka) if len(uid) > MAX_ID_CHARS)
        touched.clear()
        changed = self.with_triage(list(filter(None, map(self._known, ids))))
        self._untaken, self._taken_silences = {one.alert.uid for one in changed if not one.triage}, silences
        return changed

    def silences(self) -> list[Silence]:
        """Those that stand."""
        return self._acts.ledger.silences.standing(now_ms())

    def is_recent(self, alert: Alert) -> bool:
        """Whether a selection that names no time may hold it."""
        return alert.uid in self._from_kafka or alert.last_ms >= default_since_ms()

    def find(self, prefixes: Collection[str]) -> list[TriagedAlert]:
        """One alert for each id, or start of one. It reads further back only while one is missing."""
        if all(whole := list(map(self._known, dict.fromkeys(prefixes)))):
            return self.with_triage(list(filter(None, whole)))
        if not all(prefixes := [prefix.strip().lower() for prefix in prefixes]):
            raise InvalidInputError("Give an alert's id, or its first few characters.")
        for since_ms in (default_since_ms(), 0):
            self._reach_back(since_ms)
            known = self._from_archive | self._from_kafka
            ids = sorted(known)
            found = {prefix: _only_id(ids, prefix) for prefix in prefixes}
            if all(found.values()):
                return self.with_triage([known[uid] for uid in dict.fromkeys(found.values()) if uid])
        missing = next(prefix for prefix, uid in found.items() if uid is None)
        raise self._archive_outage or NotFoundError(
            f"No alert's id starts with {missing}.", fix="`sealtrail alerts` lists them."
        )

    def with_triage(self, published: Collection[PublishedAlert]) -> list[TriagedAlert]:
        if self._acts_outage or not published:
            return [TriagedAlert(one, None) for one in published]
        now, ledger = now_ms(), self._acts.ledger
        since_ms = min(default_since_ms(), *(one.alert.first_ms for one in published))
        with self._usable_archive() as archive:
            if archive:
                self._acts.reach_back(archive, since_ms, self._cache)
        if self.archive is None and (self.has_dropped or self._acts.has_dropped):
            self._note("Kafka has dropped older alerts or acts, and the settings name no archive or key.")
        if ledger.newer_acts:
            self._note("A newer sealtrail recorded acts of triage. Upgrade this one to read them.")
        triaged = []
        for one in published:
            silence = ledger.silences.covering(one.alert, now)
            triaged.append(TriagedAlert(one, ledger.triage_of(one.alert), silence.id if silence else None))
        return triaged

    def _known(self, uid: str) -> PublishedAlert | None:
        return self._from_kafka.get(uid) or self._from_archive.get(uid)

    def _reach_back(self, since_ms: int) -> None:
        with self._usable_archive() as archive:
            records = self._history.read_dropped(archive, since_ms, self._cache) if archive else ()
            alerts = ((parse_alert(record.value), record.value) for record in records)
            older = {alert.uid: PublishedAlert(alert, value) for alert, value in alerts if alert}
            if older:
                self._from_archive = older | self._from_archive
                self._untaken.update(older)

    @contextmanager
    def _usable_archive(self) -> Iterator[Archive | None]:
        """An archive that has failed is not asked again."""
        try:
            yield None if self._archive_outage else self.archive
        except UnavailableError as error:
            self._archive_outage = error
            self._note(f"The archive could not be read, so older alerts and acts may be missing. {error}")

    def _note(self, gap: str) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)


def _only_id(sorted_ids: list[str], prefix: str) -> str | None:
    start = bisect.bisect_left(sorted_ids, prefix)
    ids = [uid for uid in sorted_ids[start : start + _LISTED_IDS] if uid.startswith(prefix)]
    if len(ids) > 1 and prefix not in ids:
        raise InvalidInputError(
            f"Several alerts' ids start with {prefix}.", fix=f"Give more of one: {', '.join(ids)}"
        )
    return ids[0] if ids else None


def default_since_ms() -> int:
    """A whole day, so that the next call finds that range read already."""
    day_ms = 86_400_000
    return (now_ms() // day_ms - DEFAULT_DAYS) * day_ms
