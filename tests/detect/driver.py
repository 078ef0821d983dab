"""Runs a rule in the detector's own runtime, on a Kafka in memory whose time the test sets."""

import json
from collections import defaultdict

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.chain.links import Record, Records
from sealtrail.detect.assignment import AGGREGATOR_TASK, IDLE_GRACE_MS, Assignment
from sealtrail.detect.state import CURSOR, Cursor, DetectorState, parse_state
from sealtrail.kafka.reader import Batch
from sealtrail.policy.load import parse_policy
from sealtrail.rules.registry import REGISTRY
from sealtrail.rules.rejections.tallies import BUCKET_MS, JudgeNow
from sealtrail.settings.topics import Topics
from tests.detect.events import POLICY, Announcements

START_MS = 1_800_000_000_000  # a multiple of five minutes


class BareTopics(Topics):
    events = "events"  # as in the stored sample


class MemoryKafka:
    """Stands in for the client, the group's runner and the transaction writer."""

    topics = BareTopics("test")
    group_metadata = None

    def __init__(self, partition_count):
        self.events = [Partition("events", number) for number in range(partition_count)]
        self.erasable = []  # until the switch
        self.batch_records = {}  # by partition, the most that one read brings
        self.tallies = Partition(self.topics.detector_tallies, 0)
        self.logs = defaultdict(list)
        self.first_offsets = defaultdict(int)
        self.state = {}  # the state topic, compacted
        self.alerts = []
        self.now_ms = 0
        self.lagging = set()  # partitions that seem to have an unread record
        self.ids = defaultdict(str)

    def append(self, partition, value, headers=()):
        self.logs[partition].append(Record(self.end_of(partition), self.now_ms, None, headers, value))

    def end_of(self, partition):
        return self.first_offsets[partition] + len(self.logs[partition])

    def partitions(self, *topics):
        return [partition for partition in (*self.events, *self.erasable) if partition.topic in topics]

    def presence(self, topics):
        return {topic: "present" if self.partitions(topic) else "absent" for topic in topics}

    def notify(self, notice):
        self.alerts.append(notice[1])

    def topic_id(self, topic):
        return self.ids[topic]

    def starts(self, partitions):
        return {partition: self.first_offsets[partition] for partition in partitions}

    def ends(self, partitions):
        return {partition: self.end_of(partition) + (partition in self.lagging) for partition in partitions}

    def broker_time_ms(self):
        return self.now_ms

    def read_topics(self, *_, group):
        yield None, Records(keys=list(self.state), values=list(self.state.values()))

    def open_reader(self, starts, *, committed_only):
        return MemoryReader(self, dict(starts))

    def commit(self, writes, *_):
        for topic, key, value, _ in writes:
            if topic == self.tallies.topic:
                self.append(self.tallies, value)
            elif topic != self.topics.detector_state:
                self.alerts.append(value)
            elif value is None:
                del self.state[key.encode()]
            else:
                self.state[key.encode()] = value


class MemoryReader:
    def __init__(self, kafka, positions):
        self._kafka, self._positions = kafka, positions
        self.start = positions.__setitem__
        self.stop = positions.pop

    def read(self, _):
        batches = {}
        for partition, position in self._positions.items():
            if unread := self._kafka.logs[partition][position - self._kafka.first_offsets[partition] :]:
                unread = unread[: self._kafka.batch_records.get(partition)]
                self._positions[partition] = unread[-1].offset + 1
                batches[partition] = Batch(Records.of(unread), self._positions[partition])
        return batches


class Driver:
    """Each step ends with all that it wrote read and committed. Times are seconds from START_MS."""

    parse = staticmethod(json.loads)

    def __init__(self, rule, policy=POLICY, partitions=1, *, first_offset=0):
        self.rule = REGISTRY[rule] if isinstance(rule, str) else rule
        self.policy = parse_policy(policy)
        self.findings = []
        self.kafka = MemoryKafka(partitions)
        self.kafka.first_offsets[self.kafka.events[0]] = first_offset
        self.restart()

    def restart(self):
        kafka = self.kafka
        state = DetectorState(kafka, kafka, self.rule.name, "group")
        self._assignment = Assignment(
            self.rule,
            self.policy,
            kafka.events,
            client=kafka,
            runner=kafka,
            state=state,
            announcer=Announcements(),
        )

    def switch(self, at=0, partitions=None):
        """Create the erasable topic."""
        kafka = self.kafka
        kafka.now_ms = START_MS + at * 1000
        count = partitions or len(kafka.events)
        kafka.erasable = [Partition(kafka.topics.erasable_events, number) for number in range(count)]
        self.restart()
        return self._settle()

    def take_over(self, state):
        """As a process that finds these keys and values in the state topic, and no older record in Kafka."""
        kafka = self.kafka
        kafka.state = dict(state)
        for name, entries in parse_state(self.rule.name, ["0", AGGREGATOR_TASK], state.items()).items():
            if entries:
                cursor = msgspec.msgpack.decode(entries[CURSOR], type=Cursor)
                kafka.first_offsets[kafka.events[0] if name == "0" else kafka.tallies] = cursor.offset
                kafka.ids[(kafka.events[0] if name == "0" else kafka.tallies).topic] = (
                    cursor.activation.topic_id
                )
        self.restart()

    def saved(self, task="0"):
        """The entries that a task's processor has stored."""
        entries = parse_state(self.rule.name, [task], self.kafka.state.items())[task]
        return {name: value for name, value in entries.items() if name != CURSOR}

    def feed(self, *values, at=0, partition=0, headers=(), erasable=False):
        self.kafka.now_ms = START_MS + int(at * 1000)
        for value in values:
            self.kafka.append(
                (self.kafka.erasable if erasable else self.kafka.events)[partition], value, headers
            )
        return self._settle()

    def idle_until(self, at, partitions=None):
        kafka = self.kafka
        kafka.now_ms = START_MS + at * 1000 + IDLE_GRACE_MS
        kafka.lagging = {one for one in kafka.events if partitions and one.number not in partitions}
        self._assignment.advance_idle()
        kafka.lagging = set()
        return self._settle()

    def judge_now(self, at):
        request = JudgeNow((START_MS + at * 1000) // BUCKET_MS)
        self.kafka.append(self.kafka.tallies, msgspec.msgpack.encode(request))
        return self._settle()

    def report_counts(self):
        self._assignment.report_counts()
        return self._settle()

    def _is_waiting(self):
        """Whether records are held back until another partition is found idle."""
        tasks = self._assignment.tasks.values()
        return any(
            t.position < self.kafka.end_of(t.partition) for t in tasks if t.partition != self.kafka.tallies
        )

    def _settle(self):
        assignment, kafka = self._assignment, self.kafka
        while True:
            if not assignment.read() and self._is_waiting():
                assignment.advance_idle()
            assignment.commit()
            if all(task.position == kafka.end_of(task.partition) for task in assignment.tasks.values()):
                break
        self.findings += map(self.parse, kafka.alerts[len(self.findings) :])
        return self
