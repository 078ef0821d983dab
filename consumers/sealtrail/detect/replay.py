"""Feeds the rules one partition after another, and then looks for their alerts among the sealed ones."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import cast

from sealtrail.base.partition import Partition
from sealtrail.base.scratch import explaining_scratch_errors
from sealtrail.base.times import Span, from_ms, to_ms_ceiling
from sealtrail.chain.checkpoint import Log
from sealtrail.detect.activations import History, Schedule
from sealtrail.detect.replay_results import ReplayResults
from sealtrail.detect.replay_results import Status as Status
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import decode
from sealtrail.events.confluent import reframe
from sealtrail.events.schema import ID_BYTES
from sealtrail.ocsf import Alert, bounded
from sealtrail.policy.model import Policy
from sealtrail.reader import Archive, ChainEntry, read_sealed_alerts
from sealtrail.reader.events import alert_partitions
from sealtrail.rules import Processor, Rule
from sealtrail.rules.duplicates import HORIZON_MS, PAGE_MS
from sealtrail.rules.processor import Record, Source
from sealtrail.rules.rejections.rates import RateAggregator
from sealtrail.rules.rejections.tallies import BUCKET_MS

ALERT_GRACE_MS = 60_000  # how long a detector may take before its alert counts as missing
_BATCH_RECORDS = 500
NEVER_MS = 2**62


class Replay:
    """With no `policy`, each record is judged by the sealed version that judged it live."""

    def __init__(
        self,
        archive: Archive,
        span: Span,
        rules: Sequence[Rule],
        policy: Policy | None = None,
        history: History | None = None,
    ) -> None:
        self.records = 0
        self.unjudged = Counter[str]()  # by rule, the records for which no version was in force
        self.without_content = Counter[str]()  # by rule, the records whose content it needed, which is gone
        self._archive = archive
        self._span = span
        self._rules = rules
        self._given = policy
        self._history = history or History(archive)
        policies = [policy] if policy else list(self._history.policies.values())
        if not policies:
            raise ConfigError(
                "The archive holds no sealed policy.",
                fix="Pass --policy FILE, or run `detect` and then `seal`.",
            )
        self._policies = policies
        self._least_quiet_ms = 1000 * min(one.episodes.quiet_seconds for one in policies)
        self._most_quiet_ms = 1000 * max(one.episodes.quiet_seconds for one in policies)
        memory_ms = 1000 * max(one.episodes.quiet_seconds + one.rejections.window_seconds for one in policies)
        self._since_ms = to_ms_ceiling(span.since) if span.since else 0
        self._until_ms = to_ms_ceiling(span.until) if span.until else NEVER_MS
        self._read_span = with_lead_in(span, memory_ms)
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
                if rule.content_use:
                    self._results.mark_unconfirmable(rule.name, rule.content_use.kinds, self._most_quiet_ms)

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
            processor.close_quiet(min(self._until_ms, covered_ms(self._archive, [partition])))
            processor.report_counts()
            self._drain(rule, processor)

    def _records(self, sealed: ChainEntry) -> Iterator[Record]:
        for record, has_content in delivered_records(self._archive, sealed, self._read_span):
            offset, time_ms, value, _, sent = record
            if has_content:
                yield record
            else:
                self._note_gone_content(value, time_ms)
                yield offset, time_ms, value, (), sent  # its headers hold only the content's hash

    def _note_gone_content(self, envelope: bytes, time_ms: int) -> None:
        """The rules still judge the envelope."""
        for rule in self._rules:
            use = rule.content_use
            if use and any(use.matters_for(envelope, policy) for policy in self._policies):
                self.without_content[rule.name] += time_ms >= self._since_ms
                with suppress(FormatError):
                    self._results.add_unjudged(rule.name, bounded(decode(envelope)["agent_id"]), time_ms)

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
        aggregator = cast(RateAggregator, rule.aggregator(changes.popleft()[1], Source(self._topic), {}))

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
        end = max(last + 1, covered_ms(self._archive, self._archive.partitions("events")) // BUCKET_MS)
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
        known_ms = covered_ms(self._archive, alert_partitions(self._archive, rule.name) or events)
        if rule.aggregator:  # the calls of a partition that is not sealed yet might dilute a rate
            known_ms = min(known_ms, covered_ms(self._archive, events))
        self._results.mark_pending_after(rule.name, known_ms - ALERT_GRACE_MS)

    def _drain(self, rule: Rule, processor: Processor) -> None:
        output = processor.drain()
        self._results.add_tallies(output.tallies)
        if output.alerts:
            is_as_live = self._given is None or self._history.versions_of(rule.name) == {self._given.sha256}
            self._results.add_alerts(output.alerts, Status.MISSING if is_as_live else Status.WOULD_FIRE)

    def _schedule(self, rule: Rule, log: Log) -> Schedule[Policy]:
        if self._given:
            return Schedule([(0, self._given)])
        return self._history.of_partition(rule.name, log.partition, log.topic_id)


def with_lead_in(span: Span, memory_ms: int) -> Span:
    """Reading starts earlier, so that the rules enter the range in the state that they had live."""
    start_ms = (to_ms_ceiling(span.since) if span.since else 0) - memory_ms - HORIZON_MS - 2 * PAGE_MS
    return Span(from_ms(start_ms) if start_ms > 0 else None, span.until)


def delivered_records(archive: Archive, sealed: ChainEntry, span: Span) -> Iterator[tuple[Record, bool]]:
    """A segment's records as a live rule is fed them, each with whether its content is still there."""
    has_ids = any(reference.registry_prefix for reference in sealed.manifest.schemas)
    schemas = archive.schemas(sealed.manifest) if has_ids else {}
    for entry in archive.records(sealed):
        offset, time_ms, _, headers, value = entry.delivered
        if span.holds(time_ms):
            schema = schemas.get((sent := value or b"")[:ID_BYTES])
            value = reframe(sent, schema) if schema else sent
            yield (offset, time_ms, value, headers, sent), entry.state == "present"


def covered_ms(archive: Archive, partitions: list[Partition]) -> int:
    """The time up to which all these partitions are sealed."""
    heads = (archive.heads[partition] for partition in partitions)
    return min((to_ms_ceiling(head.manifest.covered_until) if head else 0 for head in heads), default=0)
