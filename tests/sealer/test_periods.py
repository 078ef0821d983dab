"""Which hour a record lands in, and when an hour closes."""

from datetime import timedelta
from itertools import pairwise

from sealtrail.base.times import Span
from tests.simulation.bench import START, Bench

HOUR = 3600


def closed(bench):
    return [
        (m.period.start.hour, m.record_count) for m in bench.manifests() if m.covered_until == m.period.end
    ]


def test_three_events_then_silence_are_sealed_at_the_hours_end_plus_grace_and_no_sooner():
    bench = Bench()
    sealer = bench.sealer()
    bench.produce(b"a", b"b", b"c")
    bench.run(sealer)
    bench.run(sealer, seconds=50 * 60 + 25)
    assert closed(bench) == []
    bench.run(sealer, seconds=5)
    assert closed(bench) == [(9, 3)]


def test_a_rebalance_every_third_of_the_period_does_not_put_sealing_off():
    bench = Bench()
    bench.produce(b"a", b"b", b"c")
    for _ in range(3):
        sealer = bench.sealer()
        bench.run(sealer)
        bench.run(sealer, seconds=HOUR / 3)
    assert closed(bench) == [(9, 3)]


def test_a_backlog_goes_into_its_own_hours_and_silent_hours_get_manifests():
    bench = Bench()
    for values in ([b"a"], [], [], [b"b", b"c"], []):
        bench.produce(*values)
        bench.run(seconds=HOUR)
    bench.seal_once()
    assert closed(bench) == [(9, 1), (10, 0), (11, 0), (12, 2), (13, 0)]
    assert [m.segment.key.split("/")[3:5] for m in bench.manifests() if m.segment] == [
        ["2030-01-01", "09"],
        ["2030-01-01", "12"],
    ]


def test_years_of_silence_take_a_few_manifests():
    bench = Bench()
    bench.produce(b"a")
    bench.run(seconds=5 * 365 * 24 * HOUR)
    bench.seal_once()
    assert len(bench.manifests()) < 5
    assert bench.verify().verdict == "intact"


def test_broker_time_that_steps_back_or_jumps_a_day_ahead_keeps_order_and_stalls_nothing():
    bench = Bench()
    sealer = bench.sealer()
    for value, hours in ((b"a", 0), (b"tomorrow", 24), (b"earlier", -3), (b"b", 0)):
        bench.produce(value, skew=timedelta(hours=hours))
    bench.run(sealer)
    assert closed(bench) == []
    bench.run(sealer, seconds=HOUR)
    assert closed(bench) == [(9, 4)]
    assert bench.values() == [b"a", b"tomorrow", b"earlier", b"b"]
    assert bench.verify().verdict == "intact"


def test_a_record_dated_tomorrow_in_a_backlog_closes_no_hour_that_had_records():
    bench = Bench()
    bench.produce(b"a")
    bench.produce(b"tomorrow", skew=timedelta(days=1))
    bench.run(seconds=HOUR)
    bench.produce(b"b")
    bench.run(seconds=HOUR)
    bench.seal_once()
    assert closed(bench) == [(9, 2), (10, 1)]


def test_a_sealer_cut_off_from_kafka_signs_no_empty_hour():
    bench = Bench()
    context = bench.context()
    sealer = bench.sealer(context)
    bench.run(sealer)
    context.source.reachable = False
    bench.produce(b"unseen")
    bench.run(sealer, seconds=2 * HOUR)
    assert closed(bench) == []
    assert sealer.errors
    context.source.reachable = True
    bench.run(sealer, seconds=10)
    assert closed(bench) == [(9, 1), (10, 0)]
    assert not sealer.errors


def test_an_hour_stays_open_until_the_sealer_has_read_to_the_end_offset():
    bench = Bench()
    context = bench.context()
    sealer = bench.sealer(context)
    bench.run(sealer)
    poll, context.source.poll = context.source.poll, dict
    bench.produce(b"slow to arrive")
    bench.run(sealer, seconds=2 * HOUR)
    assert closed(bench) == []
    context.source.poll = poll
    bench.run(sealer)
    assert closed(bench) == [(9, 1), (10, 0)]


def test_records_are_still_sealed_after_a_sealers_clock_ran_a_day_ahead():
    bench = Bench()
    bench.seal_once()
    hasty = bench.context()
    hasty.clock.skew = timedelta(days=1)
    bench.seal_once(hasty)
    sealer = bench.sealer()
    bench.produce(b"a")
    bench.run(sealer)
    bench.run(sealer, seconds=HOUR + 1)
    assert bench.values() == [b"a"]


def test_a_changed_period_leaves_no_time_uncovered():
    bench = Bench()
    for seconds in (3600, 600, 86_400, 60):
        bench.produce(b"a")
        bench.run(seconds=HOUR)
        bench.seal_once(bench.context(period_seconds=seconds))
    assert all(after.period.start <= before.covered_until for before, after in pairwise(bench.manifests()))
    assert (bench.verify().verdict, len(bench.values())) == ("intact", 4)


def test_a_period_that_is_shortened_in_mid_hour_applies_at_once():
    bench = Bench()
    bench.produce(b"a")
    bench.seal_once()
    sealer = bench.sealer(bench.context(period_seconds=60))
    bench.run(sealer)
    for value in (b"b", b"c"):
        bench.produce(value)
        bench.run(sealer, seconds=95)
        assert bench.values()[-1] == value
    for seconds in (300, HOUR):  # idle, within the old hour and past its end
        bench.run(sealer, seconds=seconds)
        newest = bench.manifests()[-1]
        assert bench.context().clock.now() - newest.covered_until <= timedelta(seconds=95)
        assert bench.verify().verdict == "intact"
    assert len(bench.manifests()) < 70


def test_the_hours_in_which_records_were_lost_are_not_called_empty():
    bench = Bench()
    bench.seal_once()
    bench.run(seconds=2 * HOUR)
    bench.produce(b"lost")
    bench.run(seconds=2 * HOUR)
    bench.produce(b"kept")
    bench.kafka.delete_below(0, 1)
    bench.seal_once()
    hour_of_loss = Span(START + timedelta(hours=2), START + timedelta(hours=2, minutes=5))
    assert [problem.kind for problem in bench.verify(hour_of_loss).problems] == ["declared-loss"]


def test_sealing_once_more_with_nothing_new_locks_nothing():
    bench = Bench(partitions=2)
    bench.produce(b"a")
    bench.seal_once()
    before = list(bench.store.keys)
    bench.seal_once()
    assert bench.store.keys == before


def test_a_sealer_that_stalls_on_seeing_an_empty_partition_does_not_start_its_log_too_late():
    bench = Bench()
    context = bench.context()
    sealer, poll = bench.sealer(context), context.source.poll

    def stall_with_the_answer_in_hand():
        if batches := poll():
            context.source.poll = poll
            bench.produce(b"a")
            bench.now += timedelta(hours=1)
        return batches

    context.source.poll = stall_with_the_answer_in_hand
    bench.run(sealer)
    assert closed(bench) == [(9, 1)]
