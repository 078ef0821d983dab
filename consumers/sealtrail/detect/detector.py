"""Runs one rule as a member of its consumer group."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.detect.activations import PolicyActivation, PolicyActivations
from sealtrail.detect.assignment import Assignment
from sealtrail.detect.state import ABORT_SECONDS, DetectorState, Task
from sealtrail.errors import UnavailableError
from sealtrail.kafka.admin import MissingTopicError
from sealtrail.kafka.client import POLL_SECONDS, KafkaClient
from sealtrail.kafka.member import Member
from sealtrail.kafka.registry import Registry
from sealtrail.kafka_client.error_log import error_log_of as trouble_of
from sealtrail.ocsf.alert import Activity
from sealtrail.policy.model import Policy
from sealtrail.rules.rejections.tallies import BUCKET_MS, JudgeNow
from sealtrail.settings.sections import KafkaSettings

COMMIT_SECONDS = 1.0
ALERT_COMMIT_SECONDS = 0.1
IDLE_CHECK_SECONDS = 1.0
RETRY_SECONDS = 0.5
# A dead member's partitions move on after the session's 6 s, the least that brokers allow by default.
_MEMBER = {
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_FENCED = {KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.REBALANCE_IN_PROGRESS}

log = logging.getLogger(__name__)


class Detector:
    """`seal_policy` is called before a version judges anything, and `seal_terms` once it has begun to.

    Either may be called again with the same. Any thread may set `policy`, and it is taken up at once.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        rule: str,
        policy: Policy,
        seal_policy: Callable[[Policy], None],
        seal_terms: Callable[[PolicyActivations], None] = lambda _: None,
        registry: Registry | None = None,
    ) -> None:
        self.rule = rule
        self.records_read = 0
        self.alerts_raised = 0
        self.policy_changed = False
        self.policy = policy
        self._registry = registry
        self._seal_terms = seal_terms
        self._seal_policy = seal_policy
        self._cluster = KafkaClient(kafka)
        self._topics = self._cluster.topics
        self._group = self._topics.group(f"detect.{rule}")
        self._store = DetectorState(self._cluster, rule, self._group)
        self._dealt: tuple[list[int], object] | None = None  # partitions, and the group's proof of them
        self._assignment: Assignment | None = None
        self._committed_at = self._idle_checked_at = 0.0
        self._last_failure = ""
        self.last_beat = time.monotonic()

    @property
    def problem(self) -> str:
        """What keeps it from judging; empty if nothing does."""
        if self._last_failure:
            return f"Trouble with Kafka ({self._last_failure})."
        return "" if self._dealt else "It is joining its consumer group."

    def run(self, stop: threading.Event, *, once: bool = False) -> None:
        """Judge until `stop` is set or, with `once`, until the group has judged all that is there now."""
        cluster, topics = self._cluster, self._topics
        with cluster.doing(f"running the {self.rule} rule"):
            partitions = cluster.partitions(topics.events)
            cluster.partitions(topics.alerts(self.rule), topics.detector_state, topics.detector_tallies)
            self._member = Member(
                cluster.kafka, self._group, [topics.events], _MEMBER, self._on_assign, self._on_revoke
            )
            try:
                if once:
                    self._judge_what_is_there(partitions, stop)
                while not (once or stop.is_set()):
                    self._step()
            finally:
                self._drop_assignment()
                self._member.close()

    def _judge_what_is_there(self, partitions: list[Partition], stop: threading.Event) -> None:
        ends = self._cluster.ends(partitions)
        open_bucket = self._cluster.broker_time_ms() // BUCKET_MS
        self._work_until(ends, stop)
        if self.rule == "rejections" and not stop.is_set():
            # It goes through the topic, since the judge may be in another process.
            tallies = self._topics.detector_tallies
            request = self._cluster.append(tallies, None, msgspec.msgpack.encode(JudgeNow(open_bucket)))
            self._work_until({Partition(tallies, 0): (request.offset() or 0) + 1}, stop)

    def _work_until(self, ends: dict[Partition, int], stop: threading.Event) -> None:
        """Work until these offsets are committed, by this process or by another of the group."""
        patience = 2 * self._cluster.timeout + ABORT_SECONDS
        backlog, moved_at = None, time.monotonic()
        while not stop.is_set():
            self._step(ends)
            if self._assignment is not None:
                left = self._backlog(self._assignment, ends)
                if not left:
                    return
                if left != backlog:
                    backlog, moved_at = left, time.monotonic()
                reframer = self._assignment.reframer
                if reframer and reframer.waiting_for and time.monotonic() - moved_at > self._cluster.timeout:
                    raise UnavailableError(f"{reframer.waiting_for} Check it, and run this again.")
            if time.monotonic() - moved_at > patience:
                cause = self._last_failure or f"its consumer group made no progress in {patience:g} s"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))

    def _backlog(self, assignment: Assignment, ends: dict[Partition, int]) -> int:
        positions = {partition: task.committed_position or 0 for partition, task in assignment.tasks.items()}
        if own := sum(max(0, ends[part] - positions[part]) for part in ends if part in positions):
            return own
        if not (others := [TopicPartition(*partition) for partition in ends if partition not in positions]):
            return 0
        committed = self._member.consumer.committed(others, self._cluster.timeout)
        return sum(max(0, ends[Partition(at.topic, at.partition)] - max(0, at.offset)) for at in committed)

    def _step(self, ends: dict[Partition, int] | None = None) -> None:
        self.last_beat = time.monotonic()
        try:
            if error := self._member.poll(0 if self._dealt else POLL_SECONDS):
                raise KafkaException(error)
            if self._dealt is not None:
                self._work(*self._dealt, ends)
        except (KafkaException, UnavailableError, MissingTopicError) as failure:
            # What was not committed is forgotten, and read again from the store's positions.
            self._drop_assignment()
            cause = failure.args[0]
            if not (isinstance(cause, KafkaError) and cause.code() in _FENCED):
                self._cluster.renew()
                self._report(cause.str() if isinstance(cause, KafkaError) else cause)
                time.sleep(RETRY_SECONDS)

    def _work(self, numbers: list[int], membership: object, ends: dict[Partition, int] | None) -> None:
        if self._assignment is not None and self._assignment.policy is not self.policy:
            self._commit(list(self._assignment.tasks.values()), membership)
            self._drop_assignment()
        if self._assignment is None:
            self._assignment = Assignment(self._cluster, self.rule, self.policy, self._group, self._registry)
            self._assignment.open(self._store, numbers, self._on_new_policy, self._on_terms)
        assignment = self._assignment
        self.records_read += assignment.read()
        tasks = list(assignment.tasks.values())
        arrived = ends is not None and all(task.position >= ends.get(task.partition, 0) for task in tasks)
        now = time.monotonic()
        if arrived or now - self._idle_checked_at > IDLE_CHECK_SECONDS:
            assignment.confirm_idle()
            self._idle_checked_at = now
        if arrived:
            for task in tasks:
                task.stage.report_counts()
        is_urgent = any(task.stage.output.findings or not task.term_is_sealed for task in tasks)
        if arrived or now - self._committed_at > (ALERT_COMMIT_SECONDS if is_urgent else COMMIT_SECONDS):
            self._commit(tasks, membership)

    def _commit(self, tasks: list[Task], membership: object) -> None:
        findings = [finding for task in tasks for finding in task.stage.output.findings]
        self._store.commit(tasks, membership)
        self._committed_at = time.monotonic()
        self.alerts_raised += sum(finding.activity is Activity.CREATE for finding in findings)
        # Only a committed term is sealed: the control topic must not name one that never judged.
        if begun := [task for task in tasks if not task.term_is_sealed]:
            self._on_terms([task.term for task in begun])
            for task in begun:
                task.term_is_sealed, task.committed_position = True, None
            self._store.commit(begun, membership)
        if self._last_failure:
            log.info("%s: working again.", self.rule)
            self._last_failure = ""

    def _on_assign(self, partitions: list[Partition]) -> None:
        numbers = [partition.number for partition in partitions]
        self._dealt = (numbers, self._member.consumer.consumer_group_metadata())

    def _on_revoke(self) -> None:
        self._dealt = None
        self._drop_assignment()

    def _on_terms(self, terms: list[PolicyActivation]) -> None:
        self._seal_terms(PolicyActivations(self.rule, terms))

    def _on_new_policy(self, policy: Policy, follows_another: bool) -> None:
        self._seal_policy(policy)
        self.policy_changed |= follows_another

    def _drop_assignment(self) -> None:
        if self._assignment is not None:
            with suppress(KafkaException):
                self._assignment.close()
            self._assignment = None

    def _report(self, failure: str) -> None:
        if failure != self._last_failure:
            servers = self._cluster.kafka.bootstrap_servers
            cause = trouble_of(self._cluster.kafka).described(failure)
            log.warning("%s: trouble with Kafka at %s (%s). Trying again.", self.rule, servers, cause)
        self._last_failure = failure
