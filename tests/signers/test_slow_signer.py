"""A sealer in memory, with a signer that waits or is away."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sealtrail.errors import UnavailableError
from tests.simulation.bench import KEY, Bench


class WaitingSigner:
    public = KEY.public

    def __init__(self):
        self.before = lambda: None

    def sign(self, message):
        self.before()
        return KEY.sign(message)


def started_sealer(bench, signer):
    context = bench.context(key=signer)
    sealer = bench.sealer(context)
    bench.run(sealer)
    for number in range(len(bench.partitions)):
        bench.produce(b"a", partition=number)
    bench.run(sealer)
    return context, sealer


def test_the_checkpoints_of_all_partitions_are_signed_together():
    bench, signer = Bench(partitions=4), WaitingSigner()
    context, sealer = started_sealer(bench, signer)
    published = len(bench.kafka.checkpoints)
    signer.before = threading.Barrier(4, timeout=30).wait
    with ThreadPoolExecutor(4) as pool:
        context.map_signing = pool.map
        bench.run(sealer, seconds=10, steps=1)
    assert len(bench.kafka.checkpoints) == published + 4


def test_a_sealer_reads_on_while_its_signer_is_away_and_loses_nothing():
    def away():
        raise UnavailableError("The signer is away.")

    bench, signer = Bench(), WaitingSigner()
    _, sealer = started_sealer(bench, signer)
    signer.before = away
    bench.run(sealer, seconds=10)
    bench.produce(b"b")
    bench.run(sealer, seconds=10)
    assert (sealer.records_read, [str(error) for error in sealer.errors]) == (2, ["The signer is away."])
    bench.run(sealer, seconds=3600)
    bench.produce(b"c")
    signer.before = lambda: None
    bench.run(sealer, seconds=3600, steps=20)
    report = bench.verify(pinned=True)
    assert (report.records, report.problems, sealer.errors) == (3, [], [])
