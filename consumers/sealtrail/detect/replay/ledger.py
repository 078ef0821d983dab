"""What a replay has found so far. It is kept in a temporary file, so that memory stays flat."""

import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

import msgspec

from sealtrail.base.scratch import open_scratch
from sealtrail.ocsf.alert import Activity, DetectionFinding
from sealtrail.rules.rejections.tallies import BUCKET_MS, Tally


class Status(StrEnum):
    SEALED = "sealed"
    OTHER_ID = "other_id"  # a sealed rate alert on the same agent or role was open then
    MISSING = "missing"
    PENDING = "pending"  # not sealed, and the archive ends too soon after it to tell
    EARLIER = "earlier"  # its episode began before the range, so its id and count may differ
    WOULD_FIRE = "would_fire"  # under a policy that the live run did not use throughout


class _Info(msgspec.Struct):
    uid: str
    first_seen_time: int
    last_seen_time: int


class _Resource(msgspec.Struct):
    type: str
    name: str


class _Details(msgspec.Struct):
    scope: str


class _Seen(msgspec.Struct):
    activity_id: int
    finding_info: _Info
    resources: list[_Resource]
    unmapped: _Details

    @property
    def subject(self) -> str:
        is_shared = self.unmapped.scope not in ("agent", "role")
        return json.dumps([self.unmapped.scope, *(one.name for one in self.resources if not is_shared)])


_seen = msgspec.json.Decoder(_Seen)


class ReplayResults:
    def __init__(self) -> None:
        self._db = open_scratch(
            """
            CREATE TABLE tallies (bucket INTEGER, tally BLOB);
            CREATE TABLE alerts (
                uid TEXT PRIMARY KEY, rule TEXT, subject TEXT, first_ms INTEGER, last_ms INTEGER,
                status TEXT, finding BLOB
            );
            CREATE INDEX by_subject ON alerts (subject, first_ms);
            CREATE INDEX by_status ON alerts (rule, status);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add_tallies(self, tallies: Iterable[bytes]) -> None:
        """They come out in order of time, so they can pass for those of one partition."""
        for encoded in tallies:
            if (tally := msgspec.msgpack.decode(encoded, type=Tally)).rows:
                merged = msgspec.msgpack.encode(Tally(0, tally.bucket, tally.rows))
                self._db.execute("INSERT INTO tallies VALUES (?, ?)", (tally.bucket, merged))

    def tallies(self) -> Iterator[tuple[int, bytes]]:
        return self._db.execute("SELECT bucket, tally FROM tallies ORDER BY bucket, rowid")

    def add_findings(self, rule: str, findings: Iterable[DetectionFinding], status: Status) -> None:
        for finding in findings:
            seen = _seen.decode(finding.value)
            times = seen.finding_info.first_seen_time, seen.finding_info.last_seen_time
            row = (finding.uid, rule, seen.subject, *times, status, finding.value)
            self._db.execute("INSERT OR REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def keep_between(self, since_ms: int, until_ms: int) -> None:
        self._db.execute("DELETE FROM alerts WHERE last_ms < ? OR first_ms >= ?", (since_ms, until_ms))
        self._db.execute("UPDATE alerts SET status = ? WHERE first_ms < ?", (Status.EARLIER, since_ms))

    def has_missing(self, rule: str) -> bool:
        query = "SELECT 1 FROM alerts WHERE rule = ? AND status IN (?, ?)"
        return self._db.execute(query, (rule, Status.MISSING, Status.OTHER_ID)).fetchone() is not None

    def see_sealed(self, rule: str, value: bytes | None, quiet_ms: int) -> None:
        try:
            seen = _seen.decode(value or b"")
        except (ValueError, RecursionError):
            return
        info = seen.finding_info
        if not 0 <= info.first_seen_time <= info.last_seen_time < 2**62:
            return
        # Only the alert itself will do: nobody is paged by an update.
        if seen.activity_id == Activity.CREATE:
            self._db.execute(
                "UPDATE alerts SET status = ? WHERE uid = ? AND +rule = ? AND +status IN (?, ?)",
                (Status.SEALED, info.uid, rule, Status.MISSING, Status.OTHER_ID),
            )
        if rule == "rejections":  # `detect --once` may have opened the episode on part of a bucket
            was_open = (info.first_seen_time - BUCKET_MS, info.last_seen_time + quiet_ms - 1)
            self._db.execute(
                "UPDATE alerts SET status = ? WHERE subject = ? AND first_ms BETWEEN ? AND ? "
                "AND uid != ? AND +rule = ? AND +status = ?",
                (Status.OTHER_ID, seen.subject, *was_open, info.uid, rule, Status.MISSING),
            )

    def excuse_after(self, rule: str, time_ms: int) -> None:
        query = "UPDATE alerts SET status = ? WHERE rule = ? AND status = ? AND first_ms > ?"
        self._db.execute(query, (Status.PENDING, rule, Status.MISSING, time_ms))

    def alerts(self) -> Iterator[tuple[Status, dict[str, Any]]]:
        for status, finding in self._db.execute("SELECT status, finding FROM alerts ORDER BY first_ms, uid"):
            yield Status(status), json.loads(finding)
