"""Feeds the rules one partition after another, and then looks for their alerts among the sealed ones."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from enum import StrEnum
from itertools import islice

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.base.scratch import explaining_scratch_errors, open_scratch
from sealtrail.base.times import NS_PER_MS, Span, from_ns, to_ns
from sealtrail.chain.checkpoint import Log
from sealtrail.detect.activations import History, Schedule
from sealtrail.errors import ConfigError
from sealtrail.events.confluent import reframe
from sealtrail.events.schema import ID_BYTES
from sealtrail.ocsf import Activity, Alert, parse_alert
from sealtrail.policy.model import Policy
from sealtrail.reader import Archive, ChainEntry, read_sealed_alerts
from sealtrail.reader.events import alert_partitions
from sealtrail.rules import Processor, Rule
from sealtrail.rules.duplicates import HORIZON_MS, PAGE_MS
from sealtrail.rules.processor import Record, Source
from sealtrail.rules.rejections.tallies import BUCKET_MS, Tally

ALERT_GRACE_MS = 60_000  # how long a detector may take before its alert counts as missing
_BATCH_RECORDS = 500
_NEVER_MS = 2**62


class Status(StrEnum):
    SEALED = "sealed"
    OTHER_ID = "other_id"  # a sealed rate alert on the same agent or role was open then
    MISSING = "missing"
    PENDING = "pending"  # not sealed, and the archive ends too soon after it to tell
    EARLIER = "earlier"  # its episode began before the range, so its id and count may differ
    WOULD_FIRE = "would_fire"  # under a policy that the live run did not use throughout


class Replay:
    """With no `policy`, each record is judged by the sealed version that judged it live."""

    def __init__(
        self, archive: Archive, span: Span, rules: Sequence[Rule], policy: Policy | None = None
    ) -> None:
        self.records = 0
        self.unjudged = Counter[str]()  # by rule, the records for which no version was in force
        self._archive = archive
        self._span = span
        self._rules = rules
        self._given = policy
        self._history = History(archive)
        policies = [policy] if policy else list(self._history.policies.values())
        if not policies:
            raise ConfigError(
                "The archive holds no sealed policy.",
                fix="Pass --policy FILE, or run `detect` and then `seal`.",
            )
        self._least_quiet_ms = 1000 * min(one.episodes.quiet_seconds for one in policies)
        # Reading starts this much earlier, so that the rules enter the range in the state that they had live.
        memory_ms = 1000 * max(one.episodes.quiet_seconds + one.rejections.window_seconds for one in policies)
        self._since_ms = _ms(span.since) if span.since else 0
        self._until_ms = _ms(span.until) if span.until else _NEVER_MS
        lead_in_ms = self._since_ms - memory_ms - HORIZON_MS - 2 * PAGE_MS
        self._read_span = Span(from_ns(lead_in_ms * NS_PER_MS) if lead_in_ms > 0 else None, span.until)
        self._topic = ""
        self._results = ReplayResults()

    def close(self) -> None:
        self._results.close()

    def run(self, on_progress: Callable[[int], None] = lambda _: None) -> None:
        with explaining_scratch_errors():
            for partition in self._archive.partitions("events"):
                self._replay_partition(partition, on_progress)
            for rule in self._rules:
                self._aggregate(rule)
            self._results.keep_between(self._since_ms, self._until_ms)
            for rule in self._rules:
                self._compare(rule)

    def alerts(self) -> Iterator[tuple[Status, Alert]]:
        """Each alert once, at its latest state, the oldest first."""
        with explaining_scratch_errors():
            yield from self._results.alerts()

    def _replay_partition(self, partition: Partition, on_progress: Callable[[int], None]) -> None:
        processors: dict[Rule, Processor] = {}
        for sealed in self._archive.manifests_of(partition, self._read_span):
            log = sealed.manifest.log
            source = Source(log.topic, log.partition, erasable=sealed.manifest.erasable)
            self._topic = log.topic.removesuffix(".erasable") if source.erasable else log.topic
            schedules = {rule: self._schedule(rule, log) for rule in self._rules}
            records = self._records(sealed)
            while batch := list(islice(records, _BATCH_RECORDS)):
                self.records += self._count_in_range(batch)
                for rule, schedule in schedules.items():
                    for policy, run in schedule.split(batch):
                        if policy is None:
                            self.unjudged[rule.name] += self._count_in_range(run)
                            continue
                        if rule not in processors:
                            processors[rule] = rule.processor(policy, source, {})
                        processors[rule].use_policy(policy)
                        processors[rule].feed(run)
                        self._drain(rule, processors[rule])
                on_progress(len(batch))
        for rule, processor in processors.items():
            processor.close_quiet(min(self._until_ms, self._covered_ms([partition])))
            processor.report_counts()
            self._drain(rule, processor)

    def _records(self, sealed: ChainEntry) -> Iterator[Record]:
        has_ids = any(reference.registry_prefix for reference in sealed.manifest.schemas)
        schemas = self._archive.schemas(sealed.manifest) if has_ids else {}
        for entry in self._archive.records(sealed):
            offset, time_ms, _, headers, value = entry.record
            if self._read_span.holds(time_ms):
                sent = value or b""
                schema = schemas.get(sent[:ID_BYTES])
                yield offset, time_ms, reframe(sent, schema) if schema else sent, headers, sent

    def _count_in_range(self, records: list[Record]) -> int:
        return sum(time_ms >= self._since_ms for _, time_ms, *_ in records)

    def _aggregate(self, rule: Rule) -> None:
        """Judge the tallies of all partitions, if the rule made any."""
        if rule.aggregator is None:
            return
        schedule = Schedule([(0, self._given)]) if self._given else self._history.of_aggregator(rule.name)
        changes = deque((start, policy) for start, policy in schedule.changes if policy)
        if not changes:
            self.unjudged[rule.name] = self.records
            return
        aggregator = rule.aggregator(changes.popleft()[1], Source(self._topic), {})

        def judge_before(bucket: int) -> None:
            while changes and changes[0][0] <= bucket:
                start, policy = changes.popleft()
                aggregator.take_sorted(start, [])
                aggregator.use_policy(policy)
            aggregator.take_sorted(bucket, [])

        last = 0
        for tally in self._results.tallies():
            if tally.bucket > last:
                judge_before(last := tally.bucket)
            aggregator.take_sorted(tally.bucket, tally.rows)
            self._drain(rule, aggregator)
        # Where the archive ends in mid-bucket, that bucket is judged as it stands, as by `detect --once`.
        end = max(last + 1, self._covered_ms(self._archive.partitions("events")) // BUCKET_MS)
        judge_before(max(last, min(end, self._until_ms // BUCKET_MS)))
        aggregator.report_counts()
        self._drain(rule, aggregator)

    def _compare(self, rule: Rule) -> None:
        """Look for the rule's replayed alerts among the sealed ones."""
        # An alert can be raised long after its event, so the search does not end with the range.
        sealed = read_sealed_alerts(self._archive, Span(self._read_span.since), rule.name)
        while self._results.has_missing(rule.name) and (found := next(sealed, None)):
            self._results.see_sealed(rule, found.value, self._least_quiet_ms)
        events = self._archive.partitions("events")
        covered_ms = self._covered_ms(alert_partitions(self._archive, rule.name) or events)
        if rule.aggregator:  # the calls of a partition that is not sealed yet might dilute a rate
            covered_ms = min(covered_ms, self._covered_ms(events))
        self._results.mark_pending_after(rule.name, covered_ms - ALERT_GRACE_MS)

    def _drain(self, rule: Rule, processor: Processor) -> None:
        output = processor.drain()
        self._results.add_tallies(output.tallies)
        if output.alerts:
            is_as_live = self._given is None or self._history.versions_of(rule.name) == {self._given.sha256}
            self._results.add_alerts(output.alerts, Status.MISSING if is_as_live else Status.WOULD_FIRE)

    def _schedule(self, rule: Rule, log: Log) -> Schedule:
        if self._given:
            return Schedule([(0, self._given)])
        return self._history.of_partition(rule.name, log.partition, log.topic_id)

    def _covered_ms(self, partitions: list[Partition]) -> int:
        heads = (self._archive.heads[partition] for partition in partitions)
        return min((_ms(head.manifest.covered_until) if head else 0 for head in heads), default=0)


def _ms(moment: datetime) -> int:
    return -(-to_ns(moment) // NS_PER_MS)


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

    def mark_pending_after(self, rule: str, time_ms: int) -> None:
        query = "UPDATE alerts SET status = ? WHERE rule = ? AND status = ? AND first_ms > ?"
        self._db.execute(query, (Status.PENDING, rule, Status.MISSING, time_ms))

    def alerts(self) -> Iterator[tuple[Status, Alert]]:
        for status, value in self._db.execute("SELECT status, value FROM alerts ORDER BY first_ms, uid"):
            yield Status(status), msgspec.json.decode(value, type=Alert)


def _subject(alert: Alert) -> str:
    scope = alert.unmapped["scope"]
    return json.dumps([scope, *(one.name for one in alert.resources if scope in ("agent", "role"))])
