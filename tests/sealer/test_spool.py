import errno
import os
import random

import pytest

from sealtrail.errors import UnavailableError
from sealtrail.sealer.spool import Spool
from tests.simulation.bench import Bench

BUDGET = 400_000


def fill(bench, count=3000):
    dice = random.Random(1)
    for partition in range(bench.kafka.partition_count):
        bench.produce(*(dice.randbytes(100) for _ in range(count)), partition=partition)


def assert_all_sealed(bench):
    for number in range(bench.kafka.partition_count):
        assert [record for _, record in bench.sealed(number)] == bench.kafka.records(number)


def refuse(*_, **__):
    raise UnavailableError("The store is down.")


def test_partitions_share_one_budget_and_stop_reading_when_it_and_the_store_are_both_out(
    tmp_path, monkeypatch
):
    bench, spool = Bench(partitions=4), Spool(tmp_path, BUDGET)
    sealer = bench.sealer(bench.context(spool=spool))
    bench.run(sealer)
    with monkeypatch.context() as patched:
        patched.setattr(bench.store, "put", refuse)
        fill(bench, 5000)
        for _ in range(10):
            bench.run(sealer, seconds=1, steps=1)
            assert spool.used_bytes <= BUDGET
        assert (len(sealer.errors), sealer.records_read < 10_000) == (4, True)
    bench.run(sealer, seconds=11, steps=20)
    sealer.close()
    assert_all_sealed(bench)
    assert (spool.used_bytes, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize("written", ["nothing", "half"])
def test_a_full_disk_loses_nothing(monkeypatch, written):
    real = os.pwrite

    def full(descriptor, data, position):
        if written == "half":
            return real(descriptor, data[: len(data) // 2], position)
        raise OSError(errno.ENOSPC, "No space left on device")

    bench = Bench()
    sealer = bench.sealer()
    fill(bench, 1500)
    bench.run(sealer)
    monkeypatch.setattr(os, "pwrite", full)
    fill(bench)
    bench.run(sealer)
    sealer.close()
    assert_all_sealed(bench)


def test_a_torn_spool_is_never_sealed_and_kafka_is_read_again(monkeypatch):
    bench = Bench()
    sealer = bench.sealer()
    fill(bench)
    bench.run(sealer)
    real = os.pread
    with monkeypatch.context() as patched:
        patched.setattr(os, "pread", lambda *arguments: real(*arguments)[:-1])
        bench.run(sealer, seconds=3600, steps=1)
    assert "damaged" in str(sealer.errors[0])
    bench.run(sealer, seconds=1, steps=20)
    assert bench.verify(pinned=True).verdict == "intact"
    assert_all_sealed(bench)


def test_segments_are_cut_near_the_size_cap():
    bench = Bench(max_segment_bytes=50_000)
    fill(bench)
    bench.seal_once()
    sizes = [manifest.segment.size for manifest in bench.manifests()]
    assert len(sizes) > 5
    assert max(sizes) < 52_000
    assert_all_sealed(bench)
