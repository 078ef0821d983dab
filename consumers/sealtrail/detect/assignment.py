"""One process's share of a rule: built from the store on assignment, and dropped on revocation."""

import time
from collections import deque
from collections.abc import Callable
from functools import cached_property

import msgspec
from confluent_kafka import Consumer

from sealtrail.base.partition import Partition
from sealtrail.detect.activations import PolicyActivation
from sealtrail.detect.reframer import Reframer
from sealtrail.detect.state import CURSOR, Cursor, DetectorState, Task
from sealtrail.detect.unjudged import report_unjudged
from sealtrail.errors import UnavailableError
from sealtrail.kafka.client import POLL_SECONDS, KafkaClient, Run, read_runs
from sealtrail.kafka.registry import Registry
from sealtrail.policy.model import Policy
from sealtrail.rules.matches import MatchRule
from sealtrail.rules.pipeline.rule import PipelineRule
from sealtrail.rules.processor import Processor, Saved
from sealtrail.rules.rejections.rates import RateAggregator
from sealtrail.rules.rejections.tallies import CallCounter
from sealtrail.settings.topics import PIPELINE

# Allows for a record that is stamped but not yet readable, and for brokers' clocks that differ.
IDLE_GRACE_MS = 2000
_JUDGE = "judge"


class Assignment:
    def __init__(
        self, cluster: KafkaClient, rule: str, policy: Policy, group: str, registry: Registry | None
    ) -> None:
        self._cluster = cluster
        self._topics = cluster.topics
        self._rule = rule
        self.policy = policy
        self._group = group
        self.reframer = Reframer(registry, cluster, rule) if registry else None
        self._readers: list[Consumer] = []
        self._held: deque[Run] = deque()
        self._read_at = 0.0
        self.tasks: dict[Partition, Task] = {}

    def open(
        self,
        store: DetectorState,
        numbers: list[int],
        on_new_policy: Callable[[Policy, bool], None],
        seal_terms: Callable[[list[PolicyActivation]], None],
    ) -> None:
        """`on_new_policy` is called before a policy is first used, with whether it follows another."""
        events = {str(number): Partition(self._topics.events, number) for number in numbers}
        # Whoever holds partition 0 also judges the tallies of all partitions.
        judges = self._rule == "rejections" and 0 in numbers
        tallies = {_JUDGE: Partition(self._topics.detector_tallies, 0)} if judges else {}
        saved = store.load({**events, **tallies}) if events else {}
        cursors = {
            name: msgspec.msgpack.decode(entries[CURSOR], type=Cursor)
            for name, entries in saved.items()
            if CURSOR in entries
        }
        # The last owner may have died between storing a term and sealing it.
        if unsealed := [cursor.term for cursor in cursors.values() if not cursor.term_is_sealed]:
            seal_terms(unsealed)
        policies = {cursor.term.policy_sha256 for cursor in cursors.values()}
        if saved and policies != {self.policy.sha256}:
            on_new_policy(self.policy, bool(policies))
        for partitions in filter(None, (events, tallies)):
            topic_id = self._cluster.topic_id(next(iter(partitions.values())).topic)
            starts, ends = self._cluster.starts(partitions.values()), self._cluster.ends(partitions.values())
            for name, partition in partitions.items():
                cursor = cursors.get(name)
                start = self._resume(partition, cursor, topic_id, starts[partition], ends[partition])
                stage = self._stage(name, partition, saved[name])
                term = self._term(stage, partition, cursor, topic_id, start)
                is_sealed = cursor is not None and term == cursor.term
                self.tasks[partition] = Task(
                    name, partition, stage, term, is_sealed, start, None, set(saved[name])
                )
                if (
                    isinstance(stage, RateAggregator)
                    and cursor
                    and (cursor.term.topic_id, cursor.offset) != (topic_id, start)
                ):
                    stage.forget_offsets()
            positions = {partition: self.tasks[partition].position for partition in partitions.values()}
            reader = self._cluster.reader(positions, group=self._group, committed_only=partitions is tallies)
            self._readers.append(reader)

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()

    def read(self) -> int:
        """Feed the stages one batch, and return how many events were in it."""
        if not self._readers:
            time.sleep(POLL_SECONDS)
            return 0
        events, *others = self._readers
        for reader in others:
            for run in read_runs(reader, 0):
                self._feed(run)
            self._rewind_tallies()
        if self._held:
            time.sleep(POLL_SECONDS)
        else:
            self._held, self._read_at = deque(read_runs(events, POLL_SECONDS)), time.monotonic()
        return self._feed_held()

    def confirm_idle(self) -> None:
        """A partition read to an end that was fetched after some moment has nothing more from before it."""
        if events := [partition for partition in self.tasks if partition.topic == self._topics.events]:
            # librdkafka reads on in a topic made anew, from an offset that means nothing there.
            if self._cluster.topic_id(self._topics.events) != self.tasks[events[0]].term.topic_id:
                raise UnavailableError(f"The topic {self._topics.events} was made anew.")
            moment_ms = self._cluster.broker_time_ms() - IDLE_GRACE_MS
            for partition, end in self._cluster.ends(events).items():
                if (task := self.tasks[partition]).position >= end:
                    task.stage.idle_until(moment_ms)

    def _feed_held(self) -> int:
        """A record whose schema is not to be had yet stays held, with all that were read after it."""
        count = 0
        while self._held:
            partition, records, position = self._held.popleft()
            ready = self.reframer.reframe(partition, records, self._read_at) if self.reframer else records
            count += len(ready)
            if rest := records[len(ready) :]:
                self._feed(Run(partition, ready, rest[0][0]))
                self._held.appendleft(Run(partition, rest, position))
                break
            self._feed(Run(partition, ready, position))
        return count

    def _feed(self, run: Run) -> None:
        task = self.tasks[run.partition]
        task.stage.feed(run.records)
        task.position = run.position

    def _rewind_tallies(self) -> None:
        task = self.tasks[Partition(self._topics.detector_tallies, 0)]
        if isinstance(task.stage, RateAggregator) and (offset := task.stage.rewind()) is not None:
            task.position = offset
            self._readers.pop().close()
            reader = self._cluster.reader({task.partition: offset}, group=self._group, committed_only=True)
            self._readers.append(reader)

    def _term(
        self, stage: Processor, partition: Partition, cursor: Cursor | None, topic_id: str, start: int
    ) -> PolicyActivation:
        version = self.policy.sha256
        if cursor and (cursor.term.topic_id, cursor.term.policy_sha256) == (topic_id, version):
            return cursor.term
        number = cursor.term.number + 1 if cursor else 0
        if isinstance(stage, RateAggregator):
            return PolicyActivation(None, topic_id, number, stage.first_unjudged_bucket, version)
        return PolicyActivation(partition.number, topic_id, number, start, version)

    @cached_property
    def _partition_count(self) -> int:
        return len(self._cluster.partitions(self._topics.events))

    def _stage(self, name: str, partition: Partition, saved: Saved) -> Processor:
        events = self._topics.events
        if name == _JUDGE:
            return RateAggregator(self.policy, events, self._partition_count, saved)
        if self._rule == PIPELINE:
            return PipelineRule(self.policy, events, partition.number, self._partition_count, saved)
        if self._rule == "rejections":
            return CallCounter(self.policy, partition.number, saved)
        return MatchRule(self._rule, self.policy, events, partition.number, saved)

    def _resume(
        self, partition: Partition, cursor: Cursor | None, topic_id: str, start: int, end: int
    ) -> int:
        if cursor is None:
            return start
        if cursor.term.topic_id != topic_id:
            problem, resume = "the topic was made anew", start
        elif cursor.offset < start:
            problem, resume = f"offsets {cursor.offset} to {start - 1} were deleted unread", start
        elif cursor.offset > end:
            problem, resume = f"the log was cut back from offset {cursor.offset} to {end}", end
        else:
            return cursor.offset
        message = (
            f"The {self._rule} rule may have missed records of {partition.topic}, partition "
            f"{partition.number}: {problem}. It goes on from offset {resume}."
        )
        identity = f"{cursor.term.topic_id}/{partition.number}/{cursor.offset}"
        report_unjudged(self._cluster, self._rule, partition, identity, message)
        return resume
