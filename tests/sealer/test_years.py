"""Rotation, expiry, growth, and logs too long to walk."""

import math
import os
from dataclasses import replace
from datetime import timedelta

import pytest

from sealtrail.base.times import Span, to_ns
from sealtrail.chain.keys import SigningKey
from sealtrail.errors import ConfigError
from sealtrail.sealer.commit import Trust
from tests.simulation.bench import KEY, START, Bench

HOUR = 3600
NEW_KEY = SigningKey("next", bytes([1]) * 32)


def rotated_peer_has_sealed():
    bench = Bench()
    bench.produce(b"a")
    bench.seal_once()
    bench.produce(b"b")
    bench.run(seconds=HOUR)
    bench.trust = Trust([KEY.public, NEW_KEY.public])
    bench.seal_once(bench.context(key=NEW_KEY))
    return bench


def test_a_rotated_key_carries_the_chain_on_and_each_key_counts_only_in_its_time():
    bench = rotated_peer_has_sealed()
    change = to_ns(START + timedelta(minutes=30))
    bench.trust = Trust([replace(KEY.public, until_ns=change), replace(NEW_KEY.public, from_ns=change)])
    assert (bench.verify(pinned=True).verdict, bench.values()) == ("intact", [b"a", b"b"])
    bench.produce(b"c")
    with pytest.raises(ConfigError, match="not listed as valid now"):
        bench.seal_once()


def test_a_manifest_under_an_unknown_key_pauses_the_partition_until_the_key_is_added():
    bench = rotated_peer_has_sealed()
    both, bench.trust = bench.trust, Trust([KEY.public])
    bench.produce(b"c")
    before = {key: list(entries) for key, entries in bench.store.entries.items()}
    sealer = bench.sealer()
    bench.run(sealer, seconds=HOUR, steps=30)
    assert bench.store.entries == before
    assert [notice.kind for notice in bench.notices] == ["paused_partition"]
    bench.trust = both
    bench.run(sealer, seconds=11, steps=20)
    assert (sealer.errors, bench.values()) == ([], [b"a", b"b", b"c"])


def test_a_strangers_manifest_that_is_declared_junk_is_written_over():
    bench = rotated_peer_has_sealed()
    strangers = [sealed.signed.sha256 for sealed in bench.archive().manifests()][1:]
    bench.trust = Trust([KEY.public], strangers)
    bench.seal_once()
    assert bench.values() == [b"a", b"b"]
    assert {problem.kind for problem in bench.verify().problems} == {"foreign-version"}


def test_sealing_goes_on_when_the_oldest_objects_have_expired():
    bench = Bench(period_seconds=86_400)
    for _ in range(40):
        bench.produce(b"a")
        bench.seal_once()
        bench.run(seconds=86_400)
    for key in list(bench.store.keys):
        if bench.store.entries[key][0][1].locked_until < bench.now:
            bench.store.expire(key)
    bench.produce(b"b")
    bench.seal_once()
    report = bench.verify()
    assert (report.verdict, [note.kind for note in report.notes]) == ("intact", ["expired"])
    assert 28 <= report.records <= 32
    assert bench.manifests()[-1].end.tree_size == 41


def test_an_added_partition_is_uncovered_until_it_is_sealed():
    bench = Bench()
    sealer = bench.sealer()
    bench.run(sealer)
    bench.kafka.partition_count = 2
    bench.produce(b"a", partition=1)
    bench.run(sealer, seconds=HOUR)
    assert [(p.kind, p.partition.number) for p in bench.verify().problems] == [("uncovered", 1)]
    bench.seal_once()
    assert (bench.verify().verdict, bench.values(1)) == ("intact", [b"a"])


@pytest.mark.long
def test_resuming_and_verifying_a_day_cost_requests_logarithmic_in_the_logs_length():
    bench, costs = Bench(), {}
    sealer = bench.sealer()
    for count in (300, int(os.environ.get("LONG_LOG_MANIFESTS", 3000))):
        while bench.now < START + timedelta(hours=count):
            bench.produce(b"a")
            bench.run(sealer, seconds=HOUR - 0.2, steps=2)
        del bench.kafka.checkpoints[:-1]
        bench.store.requests = 0
        bench.run(bench.sealer())
        resuming, bench.store.requests = bench.store.requests, 0
        noon = START + timedelta(hours=count // 2)
        report = bench.verify(Span(noon, noon + timedelta(days=1)), retain_days=None, now=noon)
        assert (report.verdict, report.records) == ("intact", 25)
        costs[count] = (resuming, bench.store.requests)
        print(f"{count:,} manifests: {resuming} requests to resume, {bench.store.requests} to verify a day")
    (few, small), (many, large) = costs.items()
    assert all(b <= a * math.log(many) / math.log(few) * 1.1 for a, b in zip(small, large, strict=True))
