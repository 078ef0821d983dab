"""One topic in memory. tests/sealer/test_source_contract.py holds it to a real broker's behaviour."""

from collections import defaultdict

from sealtrail.chain.links import Record, Records
from sealtrail.errors import UnavailableError
from sealtrail.kafka.reader import Batch
from sealtrail.sealer.interfaces import TopicState


class MemoryKafka:
    def __init__(self, partitions):
        self.partition_count = partitions
        self.cleanup_policy = "delete"
        self.checkpoints = []
        self.creations = 0
        self.recreate()

    def recreate(self):
        self.creations += 1
        self.slots = defaultdict(list)  # by offset: a Record, or None for a transaction marker
        self.earliest = defaultdict(int)
        self.truncations = defaultdict(list)

    def append(self, partition, time_ms, value, key=None, headers=()):
        self.slots[partition].append(Record(len(self.slots[partition]), time_ms, key, headers, value))

    def append_marker(self, partition):
        self.slots[partition].append(None)

    def delete_below(self, partition, offset):
        self.earliest[partition] = max(self.earliest[partition], offset)

    def truncate(self, partition, offset):
        del self.slots[partition][offset:]
        self.truncations[partition].append(offset)

    def records(self, partition):
        return [record for record in self.slots[partition] if record]


class MemorySource:
    def __init__(self, kafka, batch_size=lambda: 1000):
        self.kafka = kafka
        self.reachable = True
        self.stale_ends = {}  # by partition: what a former leader answers, until it is found out
        self._batch_size = batch_size
        self._cursors = {}
        self._checkpoints_read = 0

    def describe(self, topic):
        self._connect()
        kafka = self.kafka
        return TopicState(
            "cluster", f"id{kafka.creations}", kafka.partition_count, kafka.cleanup_policy, "LogAppendTime"
        )

    def earliest_offset(self, partition):
        self._connect()
        return self.kafka.earliest[partition.number]

    def end_offsets(self, partitions):
        self._connect()
        return {p: self.stale_ends.get(p, len(self.kafka.slots[p.number])) for p in partitions}

    def confirm_end(self, partition, at_most):
        self.stale_ends.clear()
        if self.end_offsets([partition])[partition] > at_most:
            raise UnavailableError("The brokers disagree.")

    def start(self, partition, offset):
        self._cursors[partition] = _Cursor(offset)

    def stop(self, partition):
        self._cursors.pop(partition, None)

    def poll(self):
        batches = {}
        for partition, cursor in list(self._cursors.items()) if self.reachable else []:
            if batch := cursor.fetch(self.kafka, partition.number, self._batch_size()):
                batches[partition] = batch
                if batch.error:
                    self.stop(partition)
        return batches

    def new_checkpoints(self):
        self._connect()
        unread, self._checkpoints_read = (
            self.kafka.checkpoints[self._checkpoints_read :],
            len(self.kafka.checkpoints),
        )
        return unread

    def publish_checkpoint(self, origin, note):
        if self.reachable:
            self.kafka.checkpoints.append(note.encode())

    def _connect(self):
        if not self.reachable:
            raise UnavailableError("Kafka is away.")


class _Cursor:
    """Like librdkafka's, it notices truncation through leader epochs, but not a new topic id."""

    def __init__(self, offset):
        self.offset, self.reported_end, self.epoch = offset, None, None

    def fetch(self, kafka, number, size):
        slots, truncations = kafka.slots[number], kafka.truncations[number]
        diverged = self.epoch is not None and any(cut < self.offset for cut in truncations[self.epoch :])
        self.epoch = len(truncations)
        if diverged or not kafka.earliest[number] <= self.offset <= len(slots):
            return Batch(error="out of range")
        records = [record for record in slots[self.offset : self.offset + size] if record]
        self.offset = min(self.offset + size, len(slots))
        if self.offset == len(slots) != self.reported_end:
            self.reported_end = self.offset
            return Batch(Records.of(records), self.offset)
        return Batch(Records.of(records), records[-1].offset + 1) if records else None
