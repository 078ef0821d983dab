"""The alerts of a replay, and how each compares with the sealed ones."""

import json
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum

import msgspec

from sealtrail.base.scratch import open_scratch
from sealtrail.ocsf import Activity, Alert, parse_alert
from sealtrail.rules import Rule
from sealtrail.rules.rejections.tallies import BUCKET_MS, Tally


class Status(StrEnum):
    SEALED = "sealed"
    OTHER_ID = "other_id"  # a sealed rate alert on the same agent or role was open then
    MISSING = "missing"
    PENDING = "pending"  # not sealed, and the archive ends too soon after it to tell
    EARLIER = "earlier"  # its episode began before the range, so its id and count may differ
    WOULD_FIRE = "would_fire"  # under a policy that the live run did not use throughout
    NO_CONTENT = "no_content"  # it rests on an event whose content is gone, so it may be false


class ReplayResults:
    """What a replay has found so far. It is kept in a temporary file, so that memory stays flat."""

    def __init__(self) -> None:
        self._db = open_scratch(
            """
            CREATE TABLE tallies (bucket INTEGER, tally BLOB);
            CREATE TABLE alerts (
                uid TEXT PRIMARY KEY, rule TEXT, subject TEXT, first_ms INTEGER, last_ms INTEGER,
                status TEXT, value BLOB
            );
            CREATE TABLE unjudged (rule TEXT, agent TEXT, time_ms INTEGER);
            CREATE INDEX unjudged_by_agent ON unjudged (rule, agent, time_ms);
            CREATE INDEX by_subject ON alerts (subject, first_ms);
            CREATE INDEX by_status ON alerts (rule, status);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add_tallies(self, tallies: Iterable[bytes]) -> None:
        rows = ((msgspec.msgpack.decode(tally, type=Tally).bucket, tally) for tally in tallies)
        self._db.executemany("INSERT INTO tallies VALUES (?, ?)", rows)

    def tallies(self) -> Iterator[Tally]:
        """Those of all partitions that count any call, in order of time."""
        stored = self._db.execute("SELECT tally FROM tallies ORDER BY bucket, rowid")
        return (one for (tally,) in stored if (one := msgspec.msgpack.decode(tally, type=Tally)).rows)

    def add_alerts(self, alerts: Iterable[Alert], status: Status) -> None:
        for alert in alerts:
            times = alert.finding_info.first_seen_time, alert.finding_info.last_seen_time
            row = (alert.uid, alert.rule, _subject(alert), *times, status, alert.encode())
            self._db.execute("INSERT OR REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def keep_between(self, since_ms: int, until_ms: int) -> None:
        self._db.execute("DELETE FROM alerts WHERE last_ms < ? OR first_ms >= ?", (since_ms, until_ms))
        self._db.execute("UPDATE alerts SET status = ? WHERE first_ms < ?", (Status.EARLIER, since_ms))

    def has_missing(self, rule: str) -> bool:
        query = "SELECT 1 FROM alerts WHERE rule = ? AND status IN (?, ?)"
        return self._db.execute(query, (rule, Status.MISSING, Status.OTHER_ID)).fetchone() is not None

    def see_sealed(self, rule: Rule, value: bytes | None, quiet_ms: int) -> None:
        """Mark the replayed alerts that this sealed record accounts for."""
        if (seen := parse_alert(value)) is None or "scope" not in seen.unmapped:
            return
        info = seen.finding_info
        if not 0 <= info.first_seen_time <= info.last_seen_time < 2**62:
            return
        # Only the opening alert counts, since an update pages nobody.
        if seen.activity_id == Activity.CREATE:
            self._db.execute(
                "UPDATE alerts SET status = ? WHERE uid = ? AND +rule = ? AND +status IN (?, ?)",
                (Status.SEALED, info.uid, rule.name, Status.MISSING, Status.OTHER_ID),
            )
        if rule.aggregator:  # `detect --once` may have opened the episode on part of a bucket
            was_open = (info.first_seen_time - BUCKET_MS, info.last_seen_time + quiet_ms - 1)
            self._db.execute(
                "UPDATE alerts SET status = ? WHERE subject = ? AND first_ms BETWEEN ? AND ? "
                "AND uid != ? AND +rule = ? AND +status = ?",
                (Status.OTHER_ID, _subject(seen), *was_open, info.uid, rule.name, Status.MISSING),
            )

    def add_unjudged(self, rule: str, agent: str, time_ms: int) -> None:
        self._db.execute("INSERT INTO unjudged VALUES (?, ?, ?)", (rule, agent, time_ms))

    def mark_unconfirmable(self, rule: str, kinds: Collection[str], quiet_ms: int) -> None:
        """Mark the alerts that no sealed one confirms, if an event without content may have shaped them."""
        unconfirmed = (rule, Status.MISSING, Status.PENDING, Status.WOULD_FIRE)
        rows = self._db.execute(
            "SELECT value FROM alerts WHERE rule = ? AND status IN (?, ?, ?)", unconfirmed
        )
        query = "SELECT 1 FROM unjudged WHERE rule = ? AND agent = ? AND time_ms BETWEEN ? AND ?"
        unconfirmable = []
        for (value,) in rows:
            alert = msgspec.json.decode(value, type=Alert)
            if alert.unmapped["kind"] in kinds and any(
                self._db.execute(query, (rule, agent, alert.first_ms - quiet_ms, alert.last_ms)).fetchone()
                for agent in alert.named("agent")
            ):
                unconfirmable.append((Status.NO_CONTENT, alert.uid))
        self._db.executemany("UPDATE alerts SET status = ? WHERE uid = ?", unconfirmable)

    def mark_pending_after(self, rule: str, time_ms: int) -> None:
        query = "UPDATE alerts SET status = ? WHERE rule = ? AND status = ? AND first_ms > ?"
        self._db.execute(query, (Status.PENDING, rule, Status.MISSING, time_ms))

    def alerts(self) -> Iterator[tuple[Status, Alert]]:
        for status, value in self._db.execute("SELECT status, value FROM alerts ORDER BY first_ms, uid"):
            yield Status(status), msgspec.json.decode(value, type=Alert)


def _subject(alert: Alert) -> str:
    scope = alert.unmapped["scope"]
    return json.dumps([scope, *(one.name for one in alert.resources if scope in ("agent", "role"))])
