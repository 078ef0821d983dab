"""Stores a rule's alerts, state and positions in Kafka, in one transaction.

The state topic is compacted, and its keys are `1/<rule>/<task>/<entry>`, where 1 is the format's version.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.detect.activations import PolicyActivation
from sealtrail.errors import ConfigError
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.transactions import TransactionWriter, Write
from sealtrail.rules import Processor
from sealtrail.rules.processor import Output

CURSOR = "cursor"
FORMAT_VERSION = 1


class Cursor(msgspec.Struct, frozen=True):
    offset: int
    activation: PolicyActivation = msgspec.field(name="term")
    is_announced: bool = msgspec.field(name="term_is_sealed")


@dataclass
class Task:
    """A processor, and how far it has read its partition."""

    name: str
    partition: Partition
    processor: Processor
    activation: PolicyActivation
    is_announced: bool  # whether the control topic has the activation
    position: int
    stored_entries: set[str]
    committed_position: int | None = None


class DetectorState:
    def __init__(
        self, client: KafkaClient, writer: TransactionWriter, rule: str, group: str, tallies: str = ""
    ) -> None:
        self._tallies = tallies or client.topics.detector_tallies
        self._client = client
        self._writer = writer
        self._rule = rule
        self._group = group

    def load(self, names: Iterable[str]) -> dict[str, dict[str, bytes]]:
        """The saved entries of these tasks, once their last owner's transaction has ended."""
        batches = filter(
            None, self._client.read_topics([self._client.topics.detector_state], group=self._group)
        )
        records = (pair for _, batch in batches for pair in zip(batch.keys, batch.values, strict=True))
        return parse_state(self._rule, names, records)

    def commit(self, tasks: Sequence[Task], group_metadata: object) -> None:
        """Store what the tasks have done. After an error they are ahead of the store: load them anew."""
        drained = [(task, task.processor.drain()) for task in tasks]
        changed = [(task, out) for task, out in drained if out or task.position != task.committed_position]
        if changed:
            writes = (write for task, output in changed for write in self._writes(task, output))
            self._writer.commit(
                writes, {task.partition: task.position for task, _ in changed}, group_metadata
            )
        for task, _ in changed:
            task.committed_position = task.position

    def _writes(self, task: Task, output: Output) -> Iterator[Write]:
        topics = self._client.topics
        for alert in output.alerts:
            yield Write(topics.alerts(self._rule), alert.uid, alert.encode())
        for tally in output.tallies:
            yield Write(self._tallies, None, tally, partition=0)
        cursor = Cursor(task.position, task.activation, task.is_announced)
        for entry, value in {**output.state, CURSOR: cursor}.items():
            key = f"{FORMAT_VERSION}/{self._rule}/{task.name}/{entry}"
            if value is not None:
                task.stored_entries.add(entry)
                yield Write(topics.detector_state, key, msgspec.msgpack.encode(value))
            elif entry in task.stored_entries:
                task.stored_entries.remove(entry)
                yield Write(topics.detector_state, key, None)


def shared_hash_key(client: KafkaClient, rule: str) -> bytes:
    """A random key that all of a rule's processes agree on: the first that any of them has stored."""
    topic, prefix = client.topics.detector_state, f"{FORMAT_VERSION}/{rule}/hash-key/".encode()

    def stored() -> bytes | None:
        batches = filter(None, client.read_topics([topic], group=client.topics.group(f"detect.{rule}")))
        pairs = (pair for _, batch in batches for pair in zip(batch.keys, batch.values, strict=True))
        return next((value for key, value in pairs if key and value and key.startswith(prefix)), None)

    while (key := stored()) is None:
        client.append(topic, prefix + secrets.token_hex(8).encode(), secrets.token_bytes(32))
    return key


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
