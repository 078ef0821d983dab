"""The log in memory, on which the simulation rests, must behave as a real broker does."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from sealtrail.base.partition import Partition
from sealtrail.errors import UnavailableError
from sealtrail.kafka.reader import Batch
from sealtrail.sealer.kafka import KafkaSource
from tests.simulation.memory_kafka import MemoryKafka, MemorySource
from tests.support import wait_until
from tests.support.broker_faults import delete_below, transact
from tests.support.sealing import events_partition


@pytest.fixture(params=["memory", "kafka"])
def log(request, make_deployment):
    if request.param == "memory":
        kafka = MemoryKafka(1)
        yield SimpleNamespace(
            source=MemorySource(kafka),
            partition=Partition("t", 0),
            produce=lambda value: kafka.append(0, 1, value),
            transact=lambda value: (kafka.append(0, 1, value), kafka.append_marker(0)),
            delete_below=lambda offset: kafka.delete_below(0, offset),
        )
        return
    deployment = make_deployment(1)
    with closing(KafkaSource(deployment.settings.kafka)) as source:
        yield SimpleNamespace(
            source=source,
            partition=events_partition(deployment),
            produce=deployment.produce,
            transact=lambda value: transact(deployment, aborted=[value]),
            delete_below=lambda offset: delete_below(deployment, offset),
        )


def read(log, start, until):
    whole = Batch([], read_to=-1)

    def done():
        if batch := log.source.poll().get(log.partition):
            whole.records += batch.records
            whole.read_to, whole.error = batch.read_to, batch.error
        return whole.error or whole.read_to >= until

    log.source.start(log.partition, start)
    wait_until(done)
    return "error" if whole.error else [(record.offset, record.value) for record in whole.records]


def test_offsets_markers_restarts_and_deleted_records(log):
    assert read(log, 0, until=0) == []
    log.produce(b"a")
    log.produce(None)
    log.transact(b"aborted")
    assert read(log, 0, until=4) == [(0, b"a"), (1, None), (2, b"aborted")]
    assert read(log, 2, until=4) == [(2, b"aborted")]
    log.delete_below(2)
    assert log.source.earliest_offset(log.partition) == 2
    assert log.source.end_offsets([log.partition]) == {log.partition: 4}
    assert read(log, 1, until=4) == read(log, 9, until=4) == "error"
    assert log.source.describe(log.partition.topic)[2:] == (1, "delete", "LogAppendTime")


def test_an_end_is_confirmed_only_if_no_record_lies_past_it(log):
    log.produce(b"a")
    log.produce(b"b")
    log.source.confirm_end(log.partition, 2)
    with pytest.raises(UnavailableError, match="brokers disagree"):
        log.source.confirm_end(log.partition, 1)


def test_each_published_checkpoint_is_read_once(log):
    assert list(log.source.new_checkpoints()) == []
    for note in ("first", "second"):
        log.source.publish_checkpoint("origin", note)
        assert list(log.source.new_checkpoints()) == [note.encode()]
