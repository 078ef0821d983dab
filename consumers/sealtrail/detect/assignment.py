"""One process's share of a rule: a task for each of its partitions, built from the stored state.

The group shares out the partitions of the first events topic alone. Whoever has one of them also reads the
erasable topic's partition of that number, which holds the same agents' events.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Protocol

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.detect.activations import PolicyActivation, PolicyActivations
from sealtrail.detect.merge import Batch, Merge
from sealtrail.detect.reframer import Reframer
from sealtrail.detect.state import CURSOR, Cursor, DetectorState, Task
from sealtrail.errors import UnavailableError
from sealtrail.kafka import GroupRunner, KafkaClient, Reader, Registry, resume_position
from sealtrail.kafka.client import partition_of
from sealtrail.kafka.optional import TopicWatch
from sealtrail.kafka.reader import POLL_SECONDS
from sealtrail.kafka.runner import Interrupted
from sealtrail.ocsf import pipeline_notice
from sealtrail.rules import Processor, Rule
from sealtrail.rules.processor import Aggregator, Record, Saved, SessionStop, Source
from sealtrail.rules.registry import Version

# Allows for a record that is stamped but not yet readable, and for brokers' clocks that differ.
IDLE_GRACE_MS = 2000
PROMPT_GRACE_MS = 250  # for a rule whose aggregator can still take a record that comes later than this
AGGREGATOR_TASK = "judge"  # its name in the state topic; any other task is named by its partition's number
ERASABLE_TASK = "erasable."  # which follows this, if the partition is of the erasable topic

log = logging.getLogger(__name__)


class Announcer(Protocol):
    """Writes to the control topic. Any method may be called again with the same."""

    def announce_policy(self, policy: Version) -> None:
        """Called before a version judges anything."""

    def announce_activations(self, activations: PolicyActivations) -> None:
        """Called once a version has begun to judge."""

    def stop_session(self, stop: SessionStop) -> None:
        """Called before the alert that asks for it is committed."""


class Assignment:
    """After any error, drop it and build another: its tasks may be ahead of what is stored."""

    def __init__(
        self,
        rule: Rule,
        policy: Version,
        partitions: list[Partition],
        *,
        client: KafkaClient,
        runner: GroupRunner,
        state: DetectorState,
        announcer: Announcer,
        registry: Registry | None = None,
    ) -> None:
        self.policy = policy
        self.reframer = Reframer(registry, rule.name, self._report_unjudged) if registry else None
        self.tasks: dict[Partition, Task] = {}
        self._rule, self._client, self._runner = rule, client, runner
        self._state, self._announcer = state, announcer
        self._held: deque[Batch] = deque()
        self._read_at = 0.0
        self._tallies = Partition(rule.tallying.topic(client.topics), 0)

        self._watch = TopicWatch(client, [client.topics.erasable_events])
        self._count, self._erasable_count = (
            len(client.partitions(client.topics.events)),
            self._count_erasable(),
        )
        self._groups: dict[Partition, list[Partition]] = {}  # the partitions that share the key's processor

        events = {str(partition.number): partition for partition in partitions}
        erasable = {
            f"{ERASABLE_TASK}{number}": Partition(client.topics.erasable_events, number)
            for number in range(self._erasable_count or self._count)
            if str(number % self._count) in events
        }
        # Whoever is assigned partition 0 also aggregates the tallies of all partitions.
        tallies = {AGGREGATOR_TASK: self._tallies} if rule.aggregator and "0" in events else {}
        saved = state.load({**events, **erasable, **tallies}) if events else {}
        cursors = {
            name: msgspec.msgpack.decode(entries[CURSOR], type=Cursor)
            for name, entries in saved.items()
            if CURSOR in entries
        }
        if not self._erasable_count:
            for name in erasable.keys() & cursors.keys():
                self._report_unreadable(erasable[name], cursors.pop(name))
            erasable = {}
        # The last owner may have died between storing an activation and announcing it.
        self._announce([cursor.activation for cursor in cursors.values() if not cursor.is_announced])
        versions = {cursor.activation.policy_sha256 for cursor in cursors.values()}
        self.follows_another_policy = bool(versions - {policy.sha256})
        if saved and versions != {policy.sha256}:
            announcer.announce_policy(policy)
        # An event in an aborted transaction is judged too, or aborting would hide a call.
        positions = self._start_tasks(events, saved, cursors) | self._start_tasks(erasable, saved, cursors)
        self._event_reader = runner.open_reader(positions, committed_only=False) if positions else None
        self._merge = Merge(self._groups.values(), self._event_reader) if self._event_reader else None
        positions = self._start_tasks(tallies, saved, cursors)
        self._tally_reader = runner.open_reader(positions, committed_only=True) if positions else None

    def read(self) -> int:
        """Feed the processors one batch, and return how many events were in it."""
        if self._tally_reader:
            self._read_tallies(self._tally_reader)
        if self._held or not (self._event_reader and self._merge):
            time.sleep(POLL_SECONDS)
        else:
            self._held = deque(self._merge.take(self._batches(self._event_reader, POLL_SECONDS)))
            self._read_at = time.monotonic()
        return self._feed_held()

    def advance_idle(self) -> None:
        """Tell each processor that has read all of its partition how far the broker's time has come.

        The time is taken before the partitions' ends, so no record from before it can still be unread.
        """
        if self._merge is None:
            return
        events = [partition for partition in self.tasks if partition != self._tallies]
        grace_ms = PROMPT_GRACE_MS if self._rule.tallying.is_prompt else IDLE_GRACE_MS
        moment_ms = self._client.broker_time_ms() - grace_ms
        if self._count_erasable() != self._erasable_count:
            raise Interrupted  # before any time passes, since agents may have moved to the new partitions
        for topic, partition in {partition.topic: partition for partition in events}.items():
            # librdkafka reads on in a topic made anew, from an offset that means nothing there.
            if self._client.topic_id(topic) != self.tasks[partition].activation.topic_id:
                raise UnavailableError(f"The topic {topic} was made anew.")
        idle = [p for p, end in self._client.ends(events).items() if self.tasks[p].position >= end]
        self._merge.note_time(moment_ms, idle)
        for partition in idle:
            if all(partner in idle for partner in self._merge.partners_of(partition)):
                self.tasks[partition].processor.idle_until(moment_ms)

    def report_counts(self) -> None:
        for task in self.tasks.values():
            task.processor.report_counts()

    @property
    def is_waiting(self) -> bool:
        """Whether the aggregator, if it is here, waits to hear that time has passed."""
        task = self.tasks.get(self._tallies)
        return task is not None and isinstance(task.processor, Aggregator) and task.processor.is_waiting

    def commit(self) -> None:
        # A stop comes first: after a crash the alert is raised again, and the same order given again.
        for task in self.tasks.values():
            for stop in task.processor.output.stops:
                self._announcer.stop_session(stop)
        self._state.commit(list(self.tasks.values()), self._runner.group_metadata)

    def announce_activations(self) -> None:
        """Call this only after a commit, or the archive might name a version that judged nothing."""
        if tasks := [task for task in self.tasks.values() if not task.is_announced]:
            self._announce([task.activation for task in tasks])
            for task in tasks:
                task.is_announced, task.committed_position = True, None
            self._state.commit(tasks, self._runner.group_metadata)

    def _announce(self, activations: list[PolicyActivation]) -> None:
        if activations:
            self._announcer.announce_activations(PolicyActivations(self._rule.name, activations))

    def _start_tasks(
        self, partitions: Mapping[str, Partition], saved: Mapping[str, Saved], cursors: Mapping[str, Cursor]
    ) -> dict[Partition, int]:
        """Build the tasks of one topic, and return where they read on."""
        if not partitions:
            return {}
        client, version = self._client, self.policy.sha256
        topic_id = client.topic_id(next(iter(partitions.values())).topic)
        starts, ends = client.starts(partitions.values()), client.ends(partitions.values())
        for name, partition in partitions.items():
            cursor = cursors.get(name)
            offset = self._resume(partition, cursor, topic_id, starts[partition], ends[partition])
            processor = self._build(partition, saved[name])
            last = cursor.activation if cursor else None
            activation = PolicyActivation(
                partition.number, topic_id, last.number + 1 if last else 0, offset, version
            )
            if isinstance(processor, Aggregator):
                activation = msgspec.structs.replace(
                    activation, partition=None, start=processor.first_unjudged_bucket
                )
                if cursor and (cursor.activation.topic_id, cursor.offset) != (topic_id, offset):
                    processor.forget_offsets()
            if last and (last.topic_id, last.policy_sha256) == (topic_id, version):
                activation = last
            self.tasks[partition] = Task(
                name, partition, processor, activation, activation == last, offset, set(saved[name])
            )
        return {partition: self.tasks[partition].position for partition in partitions.values()}

    def _build(self, partition: Partition, saved: Saved) -> Processor:
        topics, number, count = self._client.topics, partition.number, self._count
        is_erasable = partition.topic == topics.erasable_events

        def is_home_of(agent_id: str) -> bool:
            return partition_of(agent_id, self._erasable_count or count) % count == number

        topic = partition.topic if is_erasable else topics.events
        source = Source(topic, number, count, is_home_of, is_erasable, self._erasable_count)
        if self._rule.aggregator and partition == self._tallies:
            return self._rule.aggregator(self.policy, source, saved)
        if is_erasable:
            first = Partition(topics.events, number % count)
            if partner := self.tasks[first].processor.partner(source, self._started_ms):
                self._groups.setdefault(first, [first]).append(partition)
                return partner
        return self._rule.processor(self.policy, source, saved)

    @cached_property
    def _started_ms(self) -> int:
        return self._client.broker_time_ms()

    def _count_erasable(self) -> int:
        self._watch.refresh()
        return len(self._client.partitions(*self._watch.in_use))

    def _report_unreadable(self, partition: Partition, cursor: Cursor) -> None:
        message = (
            f"The {self._rule.name} rule no longer judges {partition.topic}: the topic is gone, or this "
            "detector's login may not see it."
        )
        self._report_unjudged(partition, f"unreadable/{cursor.activation.topic_id}", message)

    def _resume(
        self, partition: Partition, cursor: Cursor | None, topic_id: str, start: int, end: int
    ) -> int:
        if cursor is None:
            return start
        offset, gap = resume_position(
            cursor.offset, start, end, same_topic=cursor.activation.topic_id == topic_id
        )
        if gap == "truncated":
            self._client.confirm_end(partition, cursor.offset - 1)
            offset = end  # the records before it are already counted in the state
        if gap:
            problem = {
                "recreated": "the topic was made anew",
                "loss": f"offsets {cursor.offset} to {start - 1} were deleted unread",
                "truncated": f"the log was cut back from offset {cursor.offset} to {end}",
            }[gap]
            message = (
                f"The {self._rule.name} rule may have missed records of {partition.topic}, partition "
                f"{partition.number}: {problem}. It goes on from offset {offset}."
            )
            identity = f"{cursor.activation.topic_id}/{partition.number}/{cursor.offset}"
            self._report_unjudged(partition, identity, message)
        return offset

    def _read_tallies(self, reader: Reader) -> None:
        for batch in self._batches(reader, 0):
            self._feed(*batch)
        task = self.tasks[self._tallies]
        if isinstance(task.processor, Aggregator) and (offset := task.processor.rewind()) is not None:
            task.position = offset
            reader.start(task.partition, offset)

    def _feed_held(self) -> int:
        """A record whose schema the registry has not given yet stays held, with all that came after it."""
        count = 0
        while self._held:
            partition, records, position = self._held.popleft()
            ready = self.reframer.reframe(partition, records, self._read_at) if self.reframer else records
            count += len(ready)
            if rest := records[len(ready) :]:
                self._feed(partition, ready, rest[0][0])
                self._held.appendleft((partition, rest, position))
                break
            self._feed(partition, ready, position)
        return count

    def _feed(self, partition: Partition, records: list[Record], position: int) -> None:
        task = self.tasks[partition]
        task.processor.feed(records)
        task.position = position

    def _report_unjudged(self, partition: Partition, identity: str, message: str) -> None:
        log.warning("%s", message)
        notice = pipeline_notice(
            kind="unjudged_records",
            identity=f"{self._rule.name}/{identity}",
            message=message,
            time_ms=self._client.broker_time_ms(),
            details={"rule": self._rule.name, "topic": partition.topic, "partition": partition.number},
        )
        self._client.notify(notice)

    def _batches(self, reader: Reader, wait_seconds: float) -> Iterator[Batch]:
        for partition, batch in reader.read(wait_seconds).items():
            if lost := batch.unreadable:
                message = (
                    f"The {self._rule.name} rule has missed records of {partition.topic}, partition "
                    f"{partition.number}: offsets {lost[0]} to {lost[-1]} cannot be unpacked."
                )
                identity = f"{self.tasks[partition].activation.topic_id}/{partition.number}/{lost[0]}"
                self._report_unjudged(partition, identity, message)
            read = batch.records
            values = [value or b"" for value in read.values]
            yield (
                partition,
                list(zip(read.offsets, read.times_ms, values, read.headers, values, strict=True)),
                batch.read_to,
            )
