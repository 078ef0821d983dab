"""One seeded run: sealers race, stall and crash at every call to the store or Kafka, then all is checked.

Every third seed has erasable content, and excisions that join the race.

python -m tests.simulation.world FIRST_SEED COUNT
"""

import logging
import random
import sys
import time
from collections import Counter
from datetime import timedelta
from functools import cache
from unittest.mock import patch

from greenlet import getcurrent, greenlet

from sealtrail.chain import names
from sealtrail.chain.excision import EXCISIONS
from sealtrail.chain.keys import PublicKey
from sealtrail.chain.manifest import parse_manifest
from sealtrail.errors import UnavailableError
from sealtrail.sealer.loop import Sealer
from tests.simulation.bench import SCHEMA, Bench, FixedGroup
from tests.simulation.excisions import Excisions
from tests.simulation.invariants import check
from tests.simulation.memory_kafka import MemorySource

PERIOD_SECONDS = 20
ACTIONS = 260


class Interrupted:
    """Hands control back to the world before and after each call, which may also fail or lose its reply."""

    def __init__(self, world, target, calls):
        self._world, self._target, self._calls = world, target, calls

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if name not in self._calls:
            return attribute

        def call(*arguments, **options):
            self._pause()
            if self._world.happens("failed call"):
                if name == "put" and self._world.happens("late write"):
                    self._world.in_flight.append(lambda: attribute(*arguments, **options))
                raise UnavailableError("It failed.")
            result = attribute(*arguments, **options)
            if name in ("put", "delete"):
                self._pause()
                if self._world.happens("lost reply"):
                    raise UnavailableError("The reply was lost.")
            return result

        return call

    def _pause(self):
        getcurrent().parent.switch()


class Process:
    def __init__(self, world):
        dice, bench = world.dice, world.bench
        source = MemorySource(bench.kafka, lambda: dice.randint(1, 12))
        self.context = bench.context(
            store=Interrupted(world, bench.store, {"histories", "get", "put"}),
            content=bench.content and Interrupted(world, bench.content, {"histories", "put"}),
            source=Interrupted(
                world,
                source,
                {"describe", "earliest_offset", "end_offsets", "confirm_end", "new_checkpoints"},
            ),
            max_segment_bytes=dice.choice([1024, 1 << 20]),
        )
        self.once = dice.random() < 0.2
        self.group = FixedGroup(bench.partitions)
        self.frozen_for = 0
        self.task = greenlet(self._main)

    def _main(self):
        sealer = Sealer(self.context, self.group, once=self.once)
        while True:
            sealer.step()
            if self.once and not sealer.unfinished:
                return
            getcurrent().parent.switch()


class World:
    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.bench = Bench(
            dice.randint(1, 2),
            erasable=seed % 3 == 1,
            period_seconds=PERIOD_SECONDS,
            grace_seconds=2,
            checkpoint_seconds=3,
        )
        self.happened = Counter()
        self.in_flight = []
        self.appended = []  # (topic's creation, partition, record), whatever became of it
        self.broker_skew = timedelta()
        # Each run leaves some faults out altogether, so that the rest get deep.
        chances = {"failed call": 0.02, "lost reply": 0.2, "late write": 0.7}
        self.chances = {fault: chance * dice.choice([0, 1, 1, 3]) for fault, chance in chances.items()}
        faults = [self.crash, self.freeze, self.rebalance, self.delete_marker, self.junk, self.step_clock]
        self.faults = [fault for fault in faults if dice.random() < 0.6]
        if seed % 4 == 3:
            self.faults += dice.sample(
                [self.delete_records, self.recreate_topic, self.truncate], dice.randint(1, 2)
            )
        content = Interrupted(self, self.bench.content, {"histories", "get", "put", "delete"})
        self.excisions = Excisions(self, content) if self.bench.content else None
        self.processes = [Process(self) for _ in range(dice.randint(2, 3))]

    def happens(self, fault):
        happens = self.dice.random() < self.chances[fault]
        self.happened[fault] += happens
        return happens

    def run(self):
        dice = self.dice
        for _ in range(ACTIONS):
            self.bench.now += timedelta(seconds=dice.choice([0, 0.1, 0.1, 1]))
            roll = dice.random()
            if roll < 0.15:
                self.produce()
            elif roll < 0.23 and self.faults:
                fault = dice.choice(self.faults)
                self.happened[fault.__name__.replace("_", " ")] += 1
                fault()
            elif roll < 0.26 and self.in_flight:
                self.in_flight.pop(dice.randrange(len(self.in_flight)))()
            elif roll > 0.97 and self.excisions:
                self.excisions.begin()
            elif roll > 0.87 and self.excisions:
                self.excisions.work()
            else:
                self.work(dice.randrange(len(self.processes)))
        for process in self.processes:
            process.task.throw()
        self.bench.now += timedelta(seconds=3 * PERIOD_SECONDS if self.happened["step clock"] else 0)
        self.bench.seal_once()
        if self.excisions:
            self.excisions.finish()
        for write in self.in_flight:
            write()
        self.bench.seal_once()

    def work(self, index):
        process = self.processes[index]
        process.frozen_for -= 1
        for _ in range(self.dice.choice([1, 2, 5, 15]) if process.frozen_for < 0 else 0):
            process.task.switch()
            if process.task.dead:
                self.processes[index] = Process(self)
                return

    def produce(self):
        dice, kafka = self.dice, self.bench.kafka
        partition = dice.randrange(kafka.partition_count)
        for _ in range(dice.randint(1, 6)):
            if dice.random() < 0.15:
                kafka.append_marker(partition)
                continue
            unique = b"%d" % len(self.appended)
            value = dice.choice([None, b"", unique, SCHEMA.prefix + dice.randbytes(150)])
            time_ms = int((self.bench.now + self.broker_skew).timestamp() * 1000)
            headers = dice.choice([(), ((b"h", None), (b"", b"x"))])
            headers += self.excisions.new_headers() if self.excisions else ()
            kafka.append(partition, time_ms, value, unique, headers)
            self.appended.append((kafka.creations, partition, kafka.slots[partition][-1]))

    def crash(self):
        index = self.dice.randrange(len(self.processes))
        self.processes[index].task.throw()
        self.processes[index] = Process(self)

    def freeze(self):
        self.dice.choice(self.processes).frozen_for = self.dice.randint(5, 40)

    def rebalance(self):
        """Each hears of its share on its own, so two may own a partition at once."""
        process = self.dice.choice(self.processes)
        if not process.once:
            process.group.partitions = [p for p in self.bench.partitions if self.dice.random() < 0.7]

    def delete_marker(self):
        self.bench.store.hide(self._key_near_the_tail())

    def junk(self):
        store = self.bench.store
        copies = [
            s.data for key in store.keys[:20] if "manifests/" in key for _, s in store.entries[key] if s
        ]
        key = self._key_near_the_tail()
        others = [
            data for data in copies if all(s is None or s.data != data for _, s in store.entries.get(key, []))
        ]
        store.overwrite(key, self.dice.choice([b"", b"{}", *others[:1]]), self.bench.now + timedelta(days=99))

    def _key_near_the_tail(self):
        dice, partition = self.dice, self.dice.choice(self.bench.partitions)
        keys = [key for key in self.bench.store.keys if not key.startswith(EXCISIONS)]
        if dice.random() < 0.2 and keys:
            return dice.choice(keys)
        head = self.bench.archive().chain(partition).head()
        return names.manifest_key(
            partition, max(0, (head.manifest.sequence if head else -1) + dice.choice([0, 0, 1, 1, 2, 90]))
        )

    def step_clock(self):
        skew = timedelta(seconds=self.dice.choice([0, -45, -5, 5, 45]))
        if self.dice.random() < 0.5:
            self.broker_skew = self.dice.choice([skew, timedelta(days=1)])
        else:
            self.dice.choice(self.processes).context.clock.skew = skew

    def delete_records(self):
        partition = self.dice.randrange(self.bench.kafka.partition_count)
        self.bench.kafka.delete_below(partition, self.dice.randint(0, len(self.bench.kafka.slots[partition])))

    def recreate_topic(self):
        self.bench.kafka.recreate()

    def truncate(self):
        kafka = self.bench.kafka
        partition = self.dice.randrange(kafka.partition_count)
        kafka.truncate(partition, self.dice.randint(kafka.earliest[partition], len(kafka.slots[partition])))


def simulate(seed):
    """Return how often each fault happened. A failure names its seed."""
    logging.disable(logging.WARNING)
    try:
        # Both are pure, and most of a run's time would go on repeating them.
        with (
            patch("sealtrail.chain.manifest.parse_manifest", cache(parse_manifest)),
            patch.object(PublicKey, "signed", cache(PublicKey.signed)),
        ):
            world = World(seed)
            world.run()
            check(world)
    except Exception as error:
        error.add_note(f"Seed {seed} failed. Replay it: python -m tests.simulation.world {seed} 1")
        raise
    finally:
        logging.disable(logging.NOTSET)
    return world.happened


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    started, total = time.monotonic(), Counter()
    for done, seed in enumerate(range(first, first + count), 1):
        total += simulate(seed)
        if done % 500 == 0:
            print(f"{done} of {count} seeds", file=sys.stderr)
    print(f"{count} seeds passed in {time.monotonic() - started:.0f} s")
    for fault, times in total.most_common():
        print(f"{times:>9,}  {fault}")
