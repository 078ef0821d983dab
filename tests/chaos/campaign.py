"""Kills and freezes sealers, brokers and the store under steady producers, then looks for every event.

A further producer's events have erasable content. `excise` takes some of them meanwhile, and is killed too.

python -m tests.chaos.campaign [FAULTS [SEED]]
"""

import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import KafkaException, Producer

from sealtrail.chain.note import parse_note
from sealtrail.kafka_client.config import producer_config
from sealtrail.verify.archive import verify
from tests.chaos.excisions import Excisions
from tests.support import sealing, wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

PARTITIONS = 6
SEALERS = 3
PRODUCERS = 2
EVENTS_PER_SECOND = 100  # of each producer
SEALER_SETTINGS = {
    "SEALTRAIL_SEALER_PERIOD_SECONDS": 30,
    "SEALTRAIL_SEALER_GRACE_SECONDS": 3,
    "SEALTRAIL_SEALER_CHECKPOINT_SECONDS": 1,
    "SEALTRAIL_SEALER_MAX_SEGMENT_BYTES": 40_000,
}


class SteadyProducer(threading.Thread):
    def __init__(self, deployment, name):
        super().__init__(name=name, daemon=True)
        self.acknowledged, self.unacknowledged, self.stopping = [], 0, threading.Event()
        self._topic = deployment.topics.events
        self._config = producer_config(deployment.settings.kafka)

    def run(self):
        producer, number = Producer(self._config), 0
        while not self.stopping.wait(0.1):
            for _ in range(EVENTS_PER_SECOND // 10):
                number += 1
                value = f"{self.name} {number} ".encode() + os.urandom(100)
                producer.produce(self._topic, value, f"agent-{number % 50}", on_delivery=self._note)
            producer.poll(0)
        producer.flush()

    def _note(self, error, message):
        if error:
            self.unacknowledged += 1
        else:
            self.acknowledged.append(message.value())


class Campaign:
    def __init__(self, stack, deployment, seed):
        self.stack, self.deployment, self.dice = stack, deployment, random.Random(seed)
        self.sealers = [self._start_sealer() for _ in range(SEALERS)]
        self.faults = Counter()

    def _start_sealer(self):
        return self.deployment.start("seal", env=SEALER_SETTINGS)

    def strike(self):
        """Harm one to three things at once, but one broker at a time: Kafka promises no more."""
        targets = self.dice.sample(["sealer", "sealer", "broker", "store"], self.dice.choice([1, 1, 2, 3]))
        sealers = self.dice.sample(range(SEALERS), 2)
        repairs = []
        for target in targets:
            action = self.dice.choice(["kill", "freeze"])
            self.faults[f"{action} {target}"] += 1
            repairs.append(
                self._harm_sealer(action, sealers.pop())
                if target == "sealer"
                else self._harm_server(action, target)
            )
        time.sleep(self.dice.choice([1, 3, 13]))  # 13 s outlasts the sessions of both groups and brokers
        for repair in repairs:
            repair()
        wait_until(self._in_sync, 300)
        time.sleep(self.dice.uniform(1, 4))
        if dead := [sealer for sealer in self.sealers if sealer.poll() is not None]:
            raise AssertionError(f"A sealer exited by itself:\n{dead[0].log()}")

    def _harm_sealer(self, action, index):
        sealer = self.sealers[index]
        if action == "freeze":
            sealer.send_signal(signal.SIGSTOP)
            return lambda: sealer.send_signal(signal.SIGCONT)
        sealer.kill()
        return lambda: self.sealers.__setitem__(index, self._start_sealer())

    def _harm_server(self, action, target):
        server = self.stack.store if target == "store" else self.dice.choice(self.stack.brokers)
        getattr(server, action)()
        return server.thaw if action == "freeze" else server.start

    def _in_sync(self):
        time.sleep(0.5)
        with suppress(KafkaException):
            topics = self.deployment.admin.list_topics(timeout=10).topics.values()
            return all(
                len(partition.isrs) == 3 for topic in topics for partition in topic.partitions.values()
            )
        return False


def main(fault_count=120, seed=1):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, temporary_stack(Path(folder) / "stack") as stack:
        stack.up(brokers=3)
        with closing(
            Deployment(stack, Path(folder) / "deployment", PARTITIONS, content="erasable")
        ) as deployment:
            campaign = Campaign(stack, deployment, seed)
            producers = [SteadyProducer(deployment, f"producer-{number}") for number in range(PRODUCERS)]
            excisions = Excisions(deployment, seed)
            for producer in (*producers, excisions):
                producer.start()
            while campaign.faults.total() < fault_count:
                excisions.strike()
                campaign.strike()
                print(f"{campaign.faults.total()} of {fault_count} faults", file=sys.stderr)
            for producer in (*producers, excisions):
                producer.stopping.set()
                producer.join()
            acknowledged = [value for producer in producers for value in producer.acknowledged]
            # The sealers that lived through it must finish the job by themselves.
            wait_until(lambda: time.sleep(5) or set(acknowledged) <= set(sealing.values(deployment)), 600)
            excisions.finish()
            assert [sealer.stop() for sealer in campaign.sealers] == [0] * SEALERS
            assert deployment.run("seal", "--once", env=SEALER_SETTINGS).returncode == 0
            pins = [
                parse_note(message.value().decode())
                for message in deployment.consume(deployment.topics.checkpoints)
            ]
            report = verify(sealing.open_archive(deployment), pins=pins)
            archive = sealing.open_archive(deployment)
            locked = (entry for entry in archive.manifests("events") if not entry.manifest.erasable)
            sealed = Counter(
                (one.record.offset, one.record.value) for entry in locked for one in archive.records(entry)
            )
            lost, left_behind = excisions.check()
            in_kafka = Counter((message.offset(), message.value()) for message in deployment.consume())
    values = {value for _, value in sealed}
    missing, unlike = len(set(acknowledged) - values), ((sealed - in_kafka) + (in_kafka - sealed)).total()
    print(f"{campaign.faults.total()} faults in {time.monotonic() - started:.0f} s")
    print(dict(sorted(campaign.faults.items())))
    print(f"{len(acknowledged):,} events acknowledged, {sum(p.unacknowledged for p in producers):,} not")
    print(
        f"{sealed.total():,} sealed; {missing} acknowledged events missing; {unlike} records unlike Kafka's"
    )
    # Idempotence has limits, and a sealer must keep whatever Kafka holds. Readers merge copies by their id.
    print(f"{in_kafka.total() - len({value for _, value in in_kafka})} copies that producers sent again")
    print(f"{report.verdict} against {len(pins):,} published checkpoints")
    print(f"{report.manifests:,} manifests, {report.segments:,} segments")
    print(f"notes: {dict(Counter(note.kind for note in report.notes))}; problems: {report.problems}")
    print(f"{excisions.summary()}; {lost} lost their content unasked; {left_behind} copies left behind")
    assert (missing, unlike, lost, left_behind, report.verdict) == (0, 0, 0, 0, "intact")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
