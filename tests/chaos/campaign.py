"""Harms a deployment of many hosts while it works, then looks for every event, alert and order.

Processes are killed and frozen, and hosts are cut off, lose packets one way, or are slow. Agents record with
erasable content, some of which `excise` takes meanwhile. Two more producers write raw records.

`make chaos-network` runs it, as: python -m tests.chaos.campaign FAULTS SEED
"""

import io
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException, Producer

from sealtrail.chain.note import parse_note
from sealtrail.kafka_client.config import producer_config
from sealtrail.verify.archive import verify
from tests.chaos.excisions import Excisions
from tests.chaos.fleet import PATIENCE_SECONDS, Fleet
from tests.chaos.hosts import HOSTS, Hosts
from tests.chaos.network import Network
from tests.support import sealing, wait_until
from tests.support.deployment import Deployment
from tests.support.stacks import temporary_stack

PARTITIONS = 6
PRODUCERS = 2
EVENTS_PER_SECOND = 100  # of each producer
# A role is here as often as two of its hosts may be harmed at once. Kafka bears the loss of one broker.
TARGETS = ("sealer", "sealer", "kafka", "minio", "detector", "gateway", "agent", "anchorer", "notary")
NETWORK_FAULTS = ("partition", "one-way loss", "delay")
FAULT_SECONDS = (1, 3, 13, 13, 40)  # 13 s outlasts the sessions of groups and brokers, and 40 s most timeouts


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
    def __init__(self, hosts, deployment, seed):
        self.hosts, self.deployment, self.dice = hosts, deployment, random.Random(seed)
        self.faults = Counter()

    def strike(self, meanwhile):
        """Harm one to three hosts at once. Returns how many packets have met each fate so far."""
        harmed, repairs = [], []
        for role in self.dice.sample(TARGETS, self.dice.choice([1, 2, 2, 3])):
            name = self.dice.choice([name for name in HOSTS if name.startswith(role) and name not in harmed])
            fault = self.dice.choice(NETWORK_FAULTS + ("kill", "freeze") * (role not in ("agent", "notary")))
            harmed.append(name)
            self.faults[role, fault] += 1
            print(f"{self.faults.total()}: {fault} on {name}", file=sys.stderr)
            if fault in NETWORK_FAULTS:
                self._impair(name, fault)
            else:
                repairs.append(self._harm_process(name, fault))
        (side_job := threading.Thread(target=meanwhile)).start()
        time.sleep(self.dice.choice(FAULT_SECONDS))
        packets = self.hosts.network.heal()
        for repair in repairs:
            repair()
        wait_until(self._in_sync, PATIENCE_SECONDS)
        side_job.join()
        self.hosts.wait_until_running()
        return packets

    def _impair(self, name, fault):
        """Half the time only some hosts are affected, so the others disagree about who is there."""
        others, network = [other for other in HOSTS if other != name], self.hosts.network
        others = self.dice.sample(others, self.dice.choice([len(others), len(others) // 2]))
        ways = [([name], others), (others, [name])]
        if fault == "one-way loss":
            network.impair(*self.dice.choice(ways), loss=self.dice.choice([0.3, 1]))
            return
        effect = {"loss": 1} if fault == "partition" else {"delay_seconds": self.dice.choice([0.1, 0.5, 3])}
        for way in ways:
            network.impair(*way, **effect)

    def _harm_process(self, name, fault):
        if server := self.hosts.servers.get(name):
            getattr(server, fault)()
            return server.thaw if fault == "freeze" else server.start
        daemon = self.hosts.daemons[name]
        if fault == "freeze":
            daemon.send_signal(signal.SIGSTOP)
            return lambda: daemon.send_signal(signal.SIGCONT)
        daemon.kill()
        return lambda: self.hosts.start(name)

    def _in_sync(self):
        time.sleep(0.5)
        with suppress(KafkaException):
            topics = self.deployment.admin.list_topics(timeout=10).topics.values()
            return all(
                len(partition.isrs) == 3 for topic in topics for partition in topic.partitions.values()
            )
        return False


def main(fault_count, seed):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    started, network = time.monotonic(), Network(HOSTS, seed)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        stack = cleanup.enter_context(temporary_stack(folder / "stack"))
        hosts = Hosts(network, stack, cleanup)
        deployment = Deployment(stack, folder / "deployment", PARTITIONS, content="erasable")
        cleanup.push(partial(_close, deployment))
        fleet = cleanup.enter_context(closing(Fleet(deployment)))
        hosts.deploy(deployment, fleet)
        fleet.wait_until_obeyed()
        fleet.seconds_to_obey.clear()

        campaign, excisions = Campaign(hosts, deployment, seed), Excisions(deployment, seed)
        producers = [SteadyProducer(deployment, f"producer-{number}") for number in range(PRODUCERS)]
        for producer in (*producers, excisions):
            producer.start()
        while campaign.faults.total() < fault_count:
            excisions.strike()
            packets = campaign.strike(meanwhile=fleet.change_order)
            fleet.wait_until_obeyed()
        for producer in (*producers, excisions):
            producer.stopping.set()
            producer.join()
        fleet.finish()
        acknowledged = [value for producer in producers for value in producer.acknowledged]
        # The processes that lived through it must finish the job by themselves.
        wait_until(lambda: time.sleep(5) or set(acknowledged) <= set(sealing.values(deployment)), 600)
        excisions.finish()
        hosts.finish()

        print(
            f"{campaign.faults.total()} faults in {time.monotonic() - started:.0f} s; packets {dict(packets)}"
        )
        for role in dict.fromkeys(TARGETS):
            print(
                role, {fault: count for (of, fault), count in sorted(campaign.faults.items()) if of == role}
            )
        print(f"{len(acknowledged):,} records acknowledged, {sum(p.unacknowledged for p in producers):,} not")
        lost, left_behind = excisions.check()
        print(excisions.summary())
        wrong = {
            **check_archive(deployment, acknowledged),
            **hosts.check_anchors(),
            **fleet.check(),
            "contents lost unasked": lost,
            "excised contents left behind": left_behind,
        }
        print(wrong)
        assert not any(wrong.values())


def _close(deployment, failure, *_):
    """Closing prints every process's log, which is wanted only after a failure."""
    with redirect_stdout(sys.stderr if failure else io.StringIO()):
        deployment.close()


def check_archive(deployment, acknowledged):
    """Prints what the archive holds, and returns the number of each fault."""
    pins = [parse_note(one.value().decode()) for one in deployment.consume(deployment.topics.checkpoints)]
    report = verify(sealing.open_archive(deployment), pins=pins)
    archive = sealing.open_archive(deployment)
    locked = (entry for entry in archive.manifests("events") if not entry.manifest.erasable)
    sealed = Counter(
        (one.record.offset, one.record.value) for entry in locked for one in archive.records(entry)
    )
    in_kafka = Counter((message.offset(), message.value()) for message in deployment.consume())
    # Idempotence has limits, and a sealer must keep whatever Kafka holds. Readers merge copies by their id.
    print(f"{in_kafka.total() - len({value for _, value in in_kafka})} copies that producers sent again")
    print(f"{report.verdict} against {len(pins):,} published checkpoints")
    print(f"{report.manifests:,} manifests, {report.segments:,} segments")
    print(f"notes: {dict(Counter(note.kind for note in report.notes))}; problems: {report.problems}")
    return {
        "acknowledged records missing": len(set(acknowledged) - {value for _, value in sealed}),
        "records unlike Kafka's": ((sealed - in_kafka) + (in_kafka - sealed)).total(),
        "not intact": int(report.verdict != "intact"),
    }


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
