"""Runs the Sigma rules over an archive, and then looks for their alerts among the sealed ones."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.base.scratch import explaining_scratch_errors, open_scratch
from sealtrail.base.times import Span, to_ms_ceiling
from sealtrail.detect.activations import History, Schedule
from sealtrail.detect.replay import (
    ALERT_GRACE_MS,
    NEVER_MS,
    Status,
    covered_ms,
    delivered_records,
    with_lead_in,
)
from sealtrail.ocsf import Activity, Alert, bounded, parse_alert
from sealtrail.policy.model import EpisodeLimits
from sealtrail.reader import Archive, read_sealed_alerts
from sealtrail.reader.events import alert_partitions, decode_records
from sealtrail.rules.processor import Processor, Record, Source
from sealtrail.rules.sigma.correlator import Correlator
from sealtrail.rules.sigma.hits import Batch, Sighting, parse_message
from sealtrail.rules.sigma.matcher import Matcher
from sealtrail.rules.sigma.model import RuleSet
from sealtrail.rules.sigma.ordering import in_order
from sealtrail.settings.topics import SIGMA

_BATCH_RECORDS = 500
_TABLES = """
    CREATE TABLE batches (partition_index INTEGER, batch BLOB);
    CREATE INDEX by_partition ON batches (partition_index);
    CREATE TABLE alerts (
        uid TEXT PRIMARY KEY, rule TEXT, first_ms INTEGER, last_ms INTEGER, status TEXT, value BLOB
    );
    CREATE INDEX by_status ON alerts (status);
    CREATE TABLE unjudged (rule TEXT, time_ms INTEGER, PRIMARY KEY (rule, time_ms));
    CREATE TABLE evidence (
        topic TEXT, number INTEGER, at INTEGER, event_id TEXT, row TEXT,
        PRIMARY KEY (topic, number, at, event_id)
    );
"""


class SigmaReplay:
    """With no `rules`, each record is judged by the sealed version that judged it live.

    With `rules`, each alert also gets its events, as `cat` prints them, under `unmapped.events`.
    """

    def __init__(
        self,
        archive: Archive,
        span: Span,
        history: History,
        rules: RuleSet | None = None,
        limits: EpisodeLimits | None = None,
    ) -> None:
        self.records = 0
        self.unjudged = Counter[str]()  # the records whose version of the rules the archive cannot give
        self.without_content = Counter[str]()  # by title, the records whose content it needed, which is gone
        self._archive, self._history = archive, history
        live = history.versions_of(SIGMA)
        if rules:
            # The limits come from the policy. Without one, take those under which these very files ran.
            alike = (replace(rules, episodes=sealed) for sealed in history.episode_limits)
            ran = next((one for one in alike if one.sha256 in live), rules)
            rules = replace(rules, episodes=limits) if limits else ran
        self._given = rules
        self._is_as_live = rules is None or live == {rules.sha256}
        versions = [rules] if rules else filter(None, map(history.rule_set, live))
        self._memory_ms = max((one.memory_ms for one in versions), default=0)
        self._since_ms = to_ms_ceiling(span.since) if span.since else 0
        self._until_ms = to_ms_ceiling(span.until) if span.until else NEVER_MS
        self._read_span = with_lead_in(span, self._memory_ms)
        self._hash_key = os.urandom(32)
        self._db = open_scratch(_TABLES)

    def close(self) -> None:
        self._db.close()

    def run(self, on_progress: Callable[[int], None] = lambda _: None) -> None:
        with explaining_scratch_errors():
            partitions = self._archive.partitions("events")
            for partition in partitions:
                self._match(partition, on_progress)
            self._correlate(min(self._until_ms, covered_ms(self._archive, partitions)))
            edges = (self._since_ms, self._until_ms)
            self._db.execute("DELETE FROM alerts WHERE last_ms < ? OR first_ms >= ?", edges)
            self._db.execute("UPDATE alerts SET status = ? WHERE first_ms < ?", (Status.EARLIER, edges[0]))
            self._compare(partitions)
            if self._given:
                self._find_evidence(partitions)

    def alerts(self) -> Iterator[tuple[Status, Alert]]:
        """Each alert once, at its latest state, the oldest first."""
        query = "SELECT row FROM evidence WHERE (topic, number, at, event_id) = (?, ?, ?, ?) AND row NOT NULL"
        with explaining_scratch_errors():
            for status, value in self._db.execute("SELECT status, value FROM alerts ORDER BY first_ms, uid"):
                alert = msgspec.json.decode(value, type=Alert)
                if self._given:
                    rows = (row for place in _places(alert) for (row,) in self._db.execute(query, place))
                    alert.unmapped["events"] = list(map(json.loads, rows))
                yield Status(status), alert

    def _match(self, partition: Partition, on_progress: Callable[[int], None]) -> None:
        matcher = None
        for sealed in self._archive.manifests_of(partition, self._read_span):
            log = sealed.manifest.log
            source = Source(log.topic, log.partition, erasable=sealed.manifest.erasable)
            schedule = Schedule([(0, self._given)]) if self._given else self._history.of_rule_sets(log)
            # Before its first activation, nobody ran Sigma rules on the partition.
            start = schedule.changes[0][0] if schedule.changes else NEVER_MS
            entries = delivered_records(self._archive, sealed, self._read_span)
            while batch := list(islice(entries, _BATCH_RECORDS)):
                gone = {record[0] for record, has_content in batch if not has_content}
                self.records += self._count_in_range(record for record, _ in batch)
                for rules, run in schedule.split([record for record, _ in batch if record[0] >= start]):
                    if rules is None:
                        self.unjudged[SIGMA] += self._count_in_range(run)
                        continue
                    matcher = matcher or Matcher(rules, source, {}, self._hash_key)
                    matcher.use_rules(rules)
                    self._feed(matcher, run, gone)
                    self._drain(matcher, source.partition_index)
                on_progress(len(batch))
        if matcher:
            matcher.close_quiet(min(self._until_ms, covered_ms(self._archive, [partition])))
            matcher.report_counts()
            self._drain(matcher, source.partition_index)

    def _feed(self, matcher: Matcher, records: list[Record], gone: set[int]) -> None:
        for is_gone, run in groupby(records, lambda record: record[0] in gone):
            if not is_gone:
                matcher.feed(list(run))
                continue
            for record in run:
                for title in {heading.title for heading in matcher.feed_without_content(record)}:
                    self.without_content[title] += record[1] >= self._since_ms
                    self._db.execute("INSERT OR IGNORE INTO unjudged VALUES (?, ?)", (title, record[1]))

    def _count_in_range(self, records: Iterable[Record]) -> int:
        return sum(record[1] >= self._since_ms for record in records)

    def _correlate(self, end_ms: int) -> None:
        def sightings(partition_index: int) -> Iterator[tuple[Batch, Sighting]]:
            for (value,) in self._db.execute(
                "SELECT batch FROM batches WHERE partition_index = ? ORDER BY rowid", (partition_index,)
            ):
                if isinstance(batch := parse_message(value), Batch):
                    yield from ((batch, sighting) for sighting in batch.sightings)

        indexes = [
            partition_index
            for (partition_index,) in self._db.execute("SELECT DISTINCT partition_index FROM batches")
        ]
        correlator, merged = Correlator(Source(""), {}), in_order(map(sightings, indexes))
        while some := list(islice(merged, 10 * _BATCH_RECORDS)):
            correlator.judge(some)
            self._drain(correlator)
        correlator.close_quiet(end_ms)
        correlator.report_counts()
        self._drain(correlator)

    def _drain(self, processor: Processor, partition_index: int = 0) -> None:
        output, status = processor.drain(), Status.MISSING if self._is_as_live else Status.WOULD_FIRE
        self._db.executemany(
            "INSERT INTO batches VALUES (?, ?)", ((partition_index, one) for one in output.tallies)
        )
        rows = ((one.uid, one.rule, one.first_ms, one.last_ms, status, one.encode()) for one in output.alerts)
        self._db.executemany("INSERT OR REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _compare(self, events: list[Partition]) -> None:
        change = "UPDATE alerts SET status = ? WHERE status = ? AND "
        # An alert can be raised long after its event, so the search does not end with the range.
        sealed = read_sealed_alerts(self._archive, Span(self._read_span.since), SIGMA)
        is_missing = "SELECT 1 FROM alerts WHERE status = ?"
        while self._db.execute(is_missing, (Status.MISSING,)).fetchone() and (found := next(sealed, None)):
            if (seen := parse_alert(found.value)) and seen.activity_id == Activity.CREATE:
                query = "UPDATE alerts SET status = ? WHERE uid = ? AND +status = ?"
                self._db.execute(query, (Status.SEALED, seen.uid, Status.MISSING))
        # Live, an event whose content is now gone may have opened the episode, or kept an earlier one open.
        is_near_unjudged = (
            "EXISTS (SELECT 1 FROM unjudged WHERE unjudged.rule = alerts.rule "
            "AND time_ms BETWEEN first_ms - ? AND first_ms)"
        )
        self._db.execute(change + is_near_unjudged, (Status.NO_CONTENT, Status.MISSING, self._memory_ms))
        # A partition that is not sealed yet may hold earlier events of the same group.
        known_ms = covered_ms(self._archive, [*alert_partitions(self._archive, SIGMA), *events])
        self._db.execute(change + "first_ms > ?", (Status.PENDING, Status.MISSING, known_ms - ALERT_GRACE_MS))

    def _find_evidence(self, partitions: list[Partition]) -> None:
        """Reads again only the segments that hold any."""
        for (value,) in self._db.execute("SELECT value FROM alerts"):
            places = _places(msgspec.json.decode(value, type=Alert))
            self._db.executemany("INSERT OR IGNORE INTO evidence VALUES (?, ?, ?, ?, NULL)", places)
        query = "SELECT at FROM evidence WHERE topic = ? AND number = ? AND at >= ? AND at < ?"
        update = "UPDATE evidence SET row = ? WHERE (topic, number, at, event_id) = (?, ?, ?, ?)"
        for partition in partitions:
            for entry in self._archive.manifests_of(partition, self._read_span):
                manifest, offsets = entry.manifest, entry.manifest.offsets
                wanted = {at for (at,) in self._db.execute(query, (*partition, offsets.start, offsets.end))}
                if not wanted:
                    continue
                records = (one for one in self._archive.records(entry) if one.record.offset in wanted)
                for found in decode_records(
                    manifest, records, self._archive.schemas(manifest), lambda _: None
                ):
                    place = (*partition, found.sealed.record.offset, bounded(found.event["event_id"]))
                    self._db.execute(update, (json.dumps(found.row()), *place))


def _places(alert: Alert) -> list[tuple[str, int, int, str]]:
    pointers = (evidence.data for evidence in alert.evidences)
    return [(one["topic"], one["partition"], one["offset"], one["event_id"]) for one in pointers]
