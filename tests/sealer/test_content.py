"""The sealer on the erasable topic. The simulation races sealers and excisions."""

import random

import pytest

from sealtrail.archive import history_of
from sealtrail.chain.content import CONTENT_HEADER, EMPTY_OBJECT
from sealtrail.errors import ConfigError
from sealtrail.sealer.spool import Spool
from tests.simulation.bench import Bench
from tests.support.content import unpacked


def fill(bench, count, size=100):
    dice = random.Random(len(bench.kafka.slots[0]))
    for _ in range(count):
        bench.produce(b"value", headers=((CONTENT_HEADER, b"leak" + dice.randbytes(size)),))


def assert_all_sealed(bench):
    assert [record for _, record in bench.sealed()] == bench.kafka.records(0)
    locked = [stored.data for entries in bench.store.entries.values() for _, stored in entries]
    assert not any(b"leak" in unpacked(data) for data in locked)


def test_whatever_the_headers_hold_it_comes_back_and_is_never_locked():
    bench, leak, other = Bench(erasable=True), (CONTENT_HEADER, b"leak"), (b"other", b"x")
    for headers in [(), (leak,), (other, leak, leak), ((CONTENT_HEADER, None), (CONTENT_HEADER, b""))]:
        bench.produce(b"value", None, headers=headers)
    bench.seal_once()
    assert_all_sealed(bench)
    assert [(m.format, m.content_object.record_count) for m in bench.manifests()] == [(2, 6)]
    assert bench.verify(pinned=True).verdict == "intact"


def test_on_another_topic_the_header_means_nothing():
    bench = Bench()
    fill(bench, 1)
    bench.seal_once()
    assert [record for _, record in bench.sealed()] == bench.kafka.records(0)
    assert [(m.format, m.content_object) for m in bench.manifests()] == [(1, None)]


def test_a_sealer_reproduces_a_live_checkpoint_and_the_last_record_from_their_hashes():
    bench = Bench(erasable=True, checkpoint_seconds=1)
    fill(bench, 3)
    bench.seal_once()
    fill(bench, 3)
    bench.run(bench.sealer(), steps=30)  # it publishes a checkpoint, and is killed
    bench.seal_once()
    assert (bench.notices, bench.verify(pinned=True).verdict) == ([], "intact")
    assert_all_sealed(bench)


def test_content_is_salvaged_from_a_deleted_topic():
    bench = Bench(erasable=True, checkpoint_seconds=1)
    sealer = bench.sealer()
    fill(bench, 1200)
    bench.produce(b"no content")
    bench.run(sealer, steps=30)
    confirmed = bench.kafka.records(0)
    fill(bench, 2)
    bench.run(sealer, steps=1)
    bench.kafka.recreate()
    sealer.close()
    assert [record for _, record in bench.sealed()][: len(confirmed)] == confirmed


def test_content_counts_towards_the_segments_size():
    bench = Bench(erasable=True, max_segment_bytes=50_000)
    fill(bench, 300, size=1000)
    bench.seal_once()
    sizes = [m.segment.unpacked_size + m.content_object.unpacked_size for m in bench.manifests()]
    assert (len(sizes) > 5, max(sizes) < 56_000) == (True, True)
    assert_all_sealed(bench)


def test_content_waits_under_the_spools_budget(tmp_path):
    bench, spool = Bench(erasable=True), Spool(tmp_path, 1_200_000)
    sealer, most = bench.sealer(bench.context(spool=spool)), 0
    for _ in range(8):
        fill(bench, 60, size=10_000)
        bench.run(sealer)
        most = max(most, spool.used_bytes)
    sealer.close()
    assert (500_000 < most <= 1_200_000, spool.used_bytes) == (True, 0)
    assert len(bench.manifests()) > 3
    assert_all_sealed(bench)


@pytest.mark.parametrize("bucket", ["not set", "not there"])
def test_without_a_content_bucket_nothing_is_sealed_and_an_alert_says_so(bucket, monkeypatch):
    def refuse(*_, **__):
        raise ConfigError("There is no such bucket.")

    bench = Bench(erasable=True)
    context = bench.context()
    if bucket == "not set":
        context.content_bucket = None
    monkeypatch.setattr(bench.content, "put", refuse)
    fill(bench, 3)
    bench.run(sealer := bench.sealer(context, once=True))
    assert "archive.content_bucket" in str(sealer.errors[0])
    assert ([notice.kind for notice in bench.notices], bench.store.keys) == (["no_content_bucket"], [])


@pytest.mark.parametrize("stalls_before", ["claim", "fill"])
def test_a_sealer_that_wakes_after_an_excision_brings_nothing_back(stalls_before):
    bench = Bench(erasable=True)
    fill(bench, 3)

    class Stalling:
        histories = bench.content.histories
        woke = False

        def put(self, key, data, **options):
            if not self.woke and bool(data) == (stalls_before == "fill"):
                self.woke = True
                bench.seal_once()
                for each in list(bench.content.keys):  # as an excision of all three records does
                    old = history_of(bench.content, each).versions
                    bench.content.overwrite(each, EMPTY_OBJECT)
                    assert all(bench.content.delete(each, version) for version in old)
            return bench.content.put(key, data, **options)

    bench.seal_once(bench.context(content=(store := Stalling())))
    assert (store.woke, bench.content.headers()) == (True, set())
