"""One seeded run: sealers, excisers and hold officers race, stall and crash at every call to a store.

python -m tests.simulation.excision_races FIRST_SEED COUNT
"""

import logging
import random
import sys
from collections import Counter
from datetime import timedelta
from functools import cache
from unittest.mock import patch

from greenlet import getcurrent, greenlet

from sealtrail.chain.keys import PublicKey
from sealtrail.chain.manifest import parse_manifest
from sealtrail.excising.selectors import Holding, Named
from tests.simulation.excising import ExcisingBench, Stepped, text

ACTIONS = 150


class World:
    def __init__(self, seed):
        self.dice, self.bench = random.Random(seed), ExcisingBench(period_seconds=20, grace_seconds=2)
        self.happened = Counter()
        self.sent, self.asked, self.held, self.removed = [], set(), set(), set()
        self.tasks = [greenlet(self.seal), greenlet(self.seal)]
        self.sent += self.bench.send(4)
        self.bench.seal_once()

    def pause(self, call):
        """Only a write can change what another process sees, so it waits there more often."""
        if "put" in call or "delete" in call or "lift" in call or self.dice.random() < 0.1:
            getcurrent().parent.switch()

    def seal(self):
        bench = self.bench
        stores = {"store": Stepped(bench.store, self.pause), "content": Stepped(bench.content, self.pause)}
        sealer = bench.sealer(bench.context(**stores, max_segment_bytes=self.dice.choice([1024, 1 << 20])))
        while True:
            sealer.step()
            getcurrent().parent.switch()

    def excise(self):
        number = self.dice.choice(self.sent[-8:])
        self.asked.add(number)
        selector = self.dice.choice([Named([f"e{number}"]), Holding(text(number))])
        receipt = self.bench.excise(selector, self.pause)
        assert receipt.remaining.faults == receipt.not_searched == []
        if receipt.complete and receipt.removed.records:
            self.removed.add(number)
            self.happened["excision"] += 1

    def hold(self):
        number = self.dice.choice([*self.asked, *self.sent[-2:]])
        self.bench.place_hold(number, self.pause)
        self.held |= {number} & self.bench.stored(self.bench.winners())
        self.happened["hold"] += 1

    def run(self):
        dice, bench = self.dice, self.bench
        for _ in range(ACTIONS):
            bench.now += timedelta(seconds=dice.choice([0, 0.1, 3]))
            roll = dice.random()
            if roll < 0.08:
                self.sent += bench.send(dice.randint(1, 6))
            elif roll < 0.15:
                self.tasks.append(greenlet(self.excise))
            elif roll < 0.16:
                self.tasks.append(greenlet(self.hold))
            elif roll < 0.19:
                self.crash(dice.randrange(len(self.tasks)))
            else:
                task = dice.choice(self.tasks)
                for _ in range(dice.choice([1, 1, 3, 8])):
                    if not task.dead:
                        task.switch()
                assert self.removed.isdisjoint(bench.stored()), "content came back"
            self.tasks[2:] = [task for task in self.tasks[2:] if not task.dead]
        for task in self.tasks:
            task.throw()

    def crash(self, index):
        self.happened["sealer killed" if index < 2 else "exciser or officer killed"] += 1
        self.tasks[index].throw()
        if index < 2:
            self.tasks[index] = greenlet(self.seal)

    def check(self):
        bench = self.bench
        bench.seal_once()
        bench.excise()
        assert self.held <= bench.stored(bench.winners()), "held content is lost"
        bench.release_holds()
        assert bench.excise().complete
        shown, report = bench.shown(), bench.verify(pinned=True)
        assert set(self.sent) - self.asked <= shown, "content that nobody excised is lost"
        assert bench.stored() == shown, "excised content is left behind"
        assert bench.faults_in(report) == []
        self.happened["orphan"] += len(bench.content.keys) - len(bench.winners())


def simulate(seed):
    """Return how often each thing happened. A failure names its seed."""
    logging.disable(logging.WARNING)
    try:
        with (
            patch("sealtrail.chain.manifest.parse_manifest", cache(parse_manifest)),
            patch.object(PublicKey, "signed", cache(PublicKey.signed)),
        ):
            world = World(seed)
            world.run()
            world.check()
    except Exception as error:
        error.add_note(f"Seed {seed} failed. Replay it: python -m tests.simulation.excision_races {seed} 1")
        raise
    finally:
        logging.disable(logging.NOTSET)
    return world.happened


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(f"{count} seeds passed: {dict(sum(map(simulate, range(first, first + count)), Counter()))}")
