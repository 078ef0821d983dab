"""A rule's durable side: its alerts, state and positions, written in one Kafka transaction.

The state topic is compacted, and its keys are `1/<rule>/<task>/<entry>`, where 1 is the format's version.
"""

import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.detect.activations import PolicyActivation
from sealtrail.errors import ConfigError
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka_client.config import producer_config
from sealtrail.rules.processor import Processor

# A killed detector's open transaction holds up readers until the broker aborts it.
TRANSACTION_SECONDS = 10
ABORT_SECONDS = TRANSACTION_SECONDS + 15  # brokers look for expired transactions every 10 s
CURSOR = "cursor"
FORMAT_VERSION = 1


class Cursor(msgspec.Struct, frozen=True):
    offset: int
    term: PolicyActivation
    term_is_sealed: bool


@dataclass
class Task:
    """A stage, and how far it has read its partition."""

    name: str
    partition: Partition
    stage: Processor
    term: PolicyActivation
    term_is_sealed: bool
    position: int
    committed_position: int | None = None
    stored_entries: set[str] = field(default_factory=set)


class DetectorState:
    def __init__(self, cluster: KafkaClient, rule: str, group: str) -> None:
        self._cluster = cluster
        self._topics = cluster.topics
        self._rule = rule
        self._group = group
        self._prefix = f"{FORMAT_VERSION}/{rule}/"

    def load(self, names: Iterable[str]) -> dict[str, dict[str, bytes]]:
        """The saved entries of these tasks, once their last owner's transaction has ended."""
        messages = self._cluster.read_committed(
            [self._topics.detector_state], group=self._group, patience_seconds=ABORT_SECONDS
        )
        records = ((message.key(), message.value()) for message in messages if message is not None)
        return parse_state(self._rule, names, records)

    def commit(self, tasks: Sequence[Task], membership: object) -> None:
        """Store what the tasks have done. After an error they are ahead of the store: load them anew."""
        tasks_and_outputs = [(task, task.stage.drain()) for task in tasks]
        changed = [
            (task, out) for task, out in tasks_and_outputs if out or task.position != task.committed_position
        ]
        if not changed:
            return
        producer, timeout = self._producer, self._cluster.timeout
        try:
            producer.begin_transaction()
            for task, output in changed:
                for finding in output.findings:
                    self._produce(self._topics.alerts(self._rule), finding.uid, finding.value)
                for tally in output.tallies:
                    self._produce(self._topics.detector_tallies, None, tally, partition=0)
                self._save(
                    task, {**output.state, CURSOR: Cursor(task.position, task.term, task.term_is_sealed)}
                )
            # The order fences a process that lost its partitions. Either the group refuses its offsets, or
            # its records were in the log before the next owner looked, who then waits for this transaction.
            if producer.flush(timeout):
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            offsets = [TopicPartition(*task.partition, task.position) for task, _ in changed]
            _within(timeout, lambda: producer.send_offsets_to_transaction(offsets, membership, timeout))
            producer.commit_transaction(timeout)
        except KafkaException:
            with suppress(KafkaException):
                producer.abort_transaction(timeout)
            del self._producer
            raise
        for task, _ in changed:
            task.committed_position = task.position

    def _save(self, task: Task, entries: dict[str, object | None]) -> None:
        for entry, value in entries.items():
            key = f"{self._prefix}{task.name}/{entry}"
            if value is not None:
                task.stored_entries.add(entry)
                self._produce(self._topics.detector_state, key, msgspec.msgpack.encode(value))
            elif entry in task.stored_entries:
                task.stored_entries.remove(entry)
                self._produce(self._topics.detector_state, key, None)

    def _produce(self, topic: str, key: str | None, value: bytes | None, partition: int = -1) -> None:
        while True:
            try:
                return self._producer.produce(topic, value, key, partition=partition)
            except BufferError:
                self._producer.poll(0.1)

    @cached_property
    def _producer(self) -> Producer:
        producer = Producer(
            {
                "compression.type": "lz4",
                "retry.backoff.ms": 20,
                # After bootstrapping anew it can wait for ever on the old coordinator. A producer that
                # fails is replaced anyway.
                "metadata.recovery.strategy": "none",
                **producer_config(self._cluster.kafka),
                "transactional.id": f"{self._group}.{uuid.uuid4()}",
                "transaction.timeout.ms": TRANSACTION_SECONDS * 1000,
                "message.timeout.ms": TRANSACTION_SECONDS * 1000,
            }
        )
        producer.init_transactions(self._cluster.timeout)
        return producer


def parse_state(
    rule: str, names: Iterable[str], records: Iterable[tuple[bytes | None, bytes | None]]
) -> dict[str, dict[str, bytes]]:
    """The entries of these tasks, from the keys and values of the state topic in their order."""
    saved: dict[str, dict[str, bytes]] = {name: {} for name in names}
    for key, value in records:
        parts = (key or b"").decode(errors="replace").split("/", 3)
        if len(parts) < 4 or parts[1] != rule:
            continue
        version, _, name, entry = parts
        if version != str(FORMAT_VERSION):
            raise ConfigError(
                f"A newer sealtrail has stored the state of the {rule} rule.", fix="Upgrade this one."
            )
        if name in saved:
            if value is None:
                saved[name].pop(entry, None)
            else:
                saved[name][entry] = value
    return saved


def _within(seconds: float, call: Callable[[], None]) -> None:
    """Give up on a call that outlasts its own timeout, as sending offsets can after a broker's restart."""
    done: Future[None] = Future()

    def run() -> None:
        try:
            call()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        done.result(seconds + 1)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "The group's coordinator is silent")) from None
