"""When Kafka no longer holds what was signed, the sealer says so and opens a generation."""

import pytest

from sealtrail.kafka import Batch
from sealtrail.reader.findings import Report
from tests.simulation.bench import Bench
from tests.simulation.memory_kafka import MemorySource


def numbered(first, end):
    return [b"%d" % number for number in range(first, end)]


def restarts(bench):
    return [(m.log.generation, m.restart.reason, m.offsets.lost) for m in bench.manifests() if m.restart]


def kinds(report: Report):
    return sorted({problem.kind for problem in report.problems})


def checkpointed_but_unsealed(bench, *values):
    sealer = bench.sealer()
    bench.produce(*values)
    bench.run(sealer)
    bench.run(sealer, seconds=11)


def test_a_successor_reproduces_the_published_checkpoint_and_keeps_the_generation():
    bench = Bench()
    checkpointed_but_unsealed(bench, *numbered(0, 5))
    assert kinds(bench.verify(pinned=True)) == ["pin-beyond"]
    bench.produce(b"5")
    bench.seal_once()
    assert (restarts(bench), bench.values()) == ([], numbered(0, 6))
    assert bench.verify(pinned=True).verdict == "intact"


def test_a_manifest_that_readers_would_refuse_is_never_locked():
    bench = Bench()
    bench.produce(b"0")
    bench.seal_once()
    context = bench.context()
    context.source.earliest_offset = lambda _: -1001
    context.source.end_offsets = lambda partitions: dict.fromkeys(partitions, -1001)
    context.source.poll = lambda: dict.fromkeys(bench.partitions, Batch(read_to=1))
    bench.run(sealer := bench.sealer(context))
    assert "readers would refuse it" in str(sealer.errors[0])
    assert bench.verify().verdict == "intact"


@pytest.mark.parametrize("is_sealed", [True, False], ids=["sealed", "only in a checkpoint"])
def test_a_former_leaders_short_log_opens_no_generation(is_sealed):
    bench = Bench()
    checkpointed_but_unsealed(bench, *numbered(0, 5))
    if is_sealed:
        bench.seal_once()
    source = MemorySource(bench.kafka, batch_size=lambda: 1)
    source.stale_ends = dict.fromkeys(bench.partitions, 3)
    bench.seal_once(bench.context(source=source))
    assert (restarts(bench), bench.values()) == ([], numbered(0, 5))
    assert bench.verify(pinned=True).verdict == "intact"


def test_records_replaced_behind_a_checkpoint_open_a_generation():
    bench = Bench()
    checkpointed_but_unsealed(bench, *numbered(0, 5))
    bench.kafka.truncate(0, 3)
    bench.produce(b"x", b"y", b"z")
    bench.seal_once(bench.context(max_segment_bytes=1024))
    assert restarts(bench) == [(1, "checkpoint", 0)]
    assert bench.values() == [*numbered(0, 3), b"x", b"y", b"z"]
    assert kinds(bench.verify(pinned=True)) == ["new-generation", "signed-then-lost"]
    assert [notice.kind for notice in bench.notices] == ["new_generation"]


def test_a_log_that_was_truncated_and_regrew_is_sealed_again_from_its_start():
    bench = Bench()
    bench.produce(*numbered(0, 5))
    bench.seal_once()
    bench.kafka.truncate(0, 3)
    bench.produce(b"x", b"y", b"z")
    bench.seal_once()
    assert restarts(bench) == [(1, "truncated", 0)]
    assert bench.values() == [*numbered(0, 5), *numbered(0, 3), b"x", b"y", b"z"]


def test_records_that_only_the_sealer_still_holds_are_committed_when_kafka_loses_them():
    bench = Bench()
    sealer = bench.sealer()
    bench.produce(*numbered(0, 5))
    bench.run(sealer)
    bench.produce(*numbered(5, 9))
    bench.kafka.delete_below(0, 7)
    bench.run(sealer, steps=20)
    sealer.close()
    assert (restarts(bench), bench.values()) == ([(1, "loss", 2)], numbered(0, 5) + numbered(7, 9))


def test_a_topic_created_again_under_a_running_sealer_is_not_spliced_on():
    bench = Bench()
    sealer = bench.sealer()
    bench.produce(b"old 0", b"old 1")
    bench.run(sealer)
    bench.run(sealer, seconds=11)
    bench.kafka.recreate()
    bench.produce(b"new 0", b"new 1", b"new 2")
    bench.run(sealer)
    bench.run(sealer, seconds=11, steps=20)
    sealer.close()
    sealed = [(manifest.log.topic_id, record.value) for manifest, record in bench.sealed()]
    assert sealed == [("id1", b"old 0"), ("id1", b"old 1"), *(("id2", b"new %d" % n) for n in range(3))]
    assert kinds(bench.verify(pinned=True)) == ["new-generation"]


def test_what_kafka_had_deleted_before_the_first_sealer_is_declared():
    bench = Bench()
    bench.produce(*numbered(0, 5))
    bench.kafka.delete_below(0, 2)
    bench.seal_once()
    assert (restarts(bench), bench.values()) == ([(0, "loss", 2)], numbered(2, 5))


def test_retention_that_deletes_only_sealed_records_and_markers_is_no_loss():
    bench = Bench()
    bench.produce(b"a")
    bench.kafka.append_marker(0)
    bench.seal_once()
    bench.kafka.delete_below(0, 2)
    bench.produce(b"b")
    bench.seal_once()
    assert (bench.verify().verdict, bench.values()) == ("intact", [b"a", b"b"])


def test_gaps_in_a_compacted_topic_are_not_passed_off_as_markers():
    bench = Bench()
    bench.kafka.cleanup_policy = "compact"
    bench.produce(b"a", b"b", b"c")
    bench.kafka.slots[0][1] = None
    bench.seal_once()
    assert kinds(bench.verify()) == ["compacted"]
    assert [notice.kind for notice in bench.notices] == ["topic_settings"]


def test_a_forged_checkpoint_cannot_force_a_generation():
    bench = Bench()
    checkpointed_but_unsealed(bench, b"a")
    bench.kafka.checkpoints += [bench.kafka.checkpoints[-1].replace(b"\n1\n", b"\n9\n"), b"\xff", b""]
    bench.seal_once()
    assert (restarts(bench), bench.values()) == ([], [b"a"])


def test_a_second_truncation_is_noticed_before_the_new_generation_has_a_record():
    bench = Bench()
    bench.produce(b"a", b"b")
    bench.seal_once()
    checkpointed_but_unsealed(bench, b"gone")
    bench.kafka.truncate(0, 2)
    bench.seal_once()
    bench.kafka.truncate(0, 1)
    bench.produce(b"x")
    bench.seal_once()
    assert restarts(bench) == [(1, "checkpoint", 0), (2, "truncated", 0)]
    assert bench.values() == [b"a", b"b", b"a", b"x"]


def test_a_record_that_takes_the_place_of_a_sealed_marker_is_not_skipped():
    bench = Bench()
    bench.kafka.append_marker(0)
    bench.seal_once()
    bench.kafka.truncate(0, 0)
    bench.produce(b"x")
    bench.seal_once()
    assert bench.values() == [b"x"]
