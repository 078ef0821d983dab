"""librdkafka's clients do not always find a cluster again after its brokers were fenced."""

import json
import threading
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException
from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.errors import UnavailableError
from sealtrail.kafka.admin import Admin
from sealtrail.kafka.member import Member
from sealtrail.kafka.reader import Reader
from sealtrail.kafka_client.liveness import REPORTS_UNTIL_DEAD, ReplaceableClient
from sealtrail.sealer.kafka import KafkaSource
from tests.detectors.events import call
from tests.detectors.forwarding.receivers import SECRET, Receiver
from tests.operating.tools import Probe
from tests.support import sealing, wait_until

pytestmark = pytest.mark.partitions(1)


def fence(broker):
    """For longer than the stack's brokers may miss their heartbeats."""
    broker.freeze()
    try:
        time.sleep(6)
    finally:
        broker.thaw()


def report(*brokers):
    return json.dumps({"brokers": {source: {"source": source, "state": state} for source, state in brokers}})


def test_a_member_joins_anew_when_it_has_lost_every_broker_and_not_in_a_plain_outage(deployment):
    heard, events = [], deployment.topics.events
    member = Member(deployment.settings.kafka, events, [events], {}, heard.append, lambda: heard.append(None))

    def after(count, *brokers):
        for _ in range(count):
            member.client.watch.read_statistics(report(*brokers))
        member.poll(0)
        return heard

    with closing(member):
        share = [Partition(events, 0)]
        wait_until(lambda: member.poll(0.1) or heard)
        assert after(10, ("configured", "DOWN"), ("logical", "INIT")) == [share]
        wait_until(lambda: after(REPORTS_UNTIL_DEAD, ("learned", "INIT"), ("logical", "TRY_CONNECT"))[1:])
        assert heard[:2] == [share, None]
        wait_until(lambda: member.poll(0.1) or heard[-1])
    assert heard == [share, None, share]


def lose_brokers(client):
    for _ in range(REPORTS_UNTIL_DEAD):
        client.watch.read_statistics(report(("learned", "INIT")))


def test_a_sealers_dead_reader_fails_its_partitions_and_is_replaced(deployment):
    deployment.produce(b"one")
    partition = Partition(deployment.topics.events, 0)
    with closing(KafkaSource(deployment.settings.kafka)) as source:
        source.start(partition, 0)
        lose_brokers(source._readers[False].consumer)
        assert "lost every broker" in source.poll()[partition].error
        source.start(partition, 0)
        assert wait_until(source.poll)[partition].records.values == [b"one"]


def test_a_follower_goes_on_where_its_dead_client_stood(deployment):
    deployment.produce(b"before")
    partition = Partition(deployment.topics.events, 0)
    with Reader(deployment.settings.kafka, group="g", committed_only=True) as reader:
        polls, first = reader.follow({partition: 0}), reader.consumer.current

        def next_values():
            return [value for batch in next(polls).values() for value in batch.records.values]

        assert wait_until(next_values) == [b"before"]
        lose_brokers(reader.consumer)
        deployment.produce(b"after")
        assert wait_until(next_values) == [b"after"]
        assert reader.consumer.current is not first
        lose_brokers(reader.consumer)
        with pytest.raises(KafkaException, match="lost every broker"):  # how detectors and forwarders hear
            reader.read()


def test_a_client_that_never_closes_holds_nobody_up():
    released, closed = threading.Event(), []
    ReplaceableClient(dict, {}, lambda _: closed.append(released.wait(60))).replace()
    assert closed == []
    released.set()


def test_an_admin_client_finds_the_leader_again(own_stack, make_deployment):
    own_stack.up()
    deployment = make_deployment(1, stack=own_stack)
    deployment.produce(b"one")
    admin = Admin(replace(deployment.settings.kafka, timeout_seconds=2))
    partition = Partition(deployment.topics.events, 0)

    def ends():
        with suppress(UnavailableError), admin.wrap_errors("asking"):
            return admin.ends([partition])

    assert wait_until(ends) == {partition: 1}
    for _ in range(2):
        fence(own_stack.brokers[0])
        time.sleep(1)
        assert wait_until(ends) == {partition: 1}


def test_sealer_detectors_and_forwarder_work_on_after_the_only_broker_was_fenced(own_stack, make_deployment):
    own_stack.up()
    deployment = make_deployment(1, stack=own_stack)
    with deployment.config.open("a") as file:  # so that a client asks while the broker is fenced
        file.write('\n[kafka.client]\n"topic.metadata.refresh.interval.ms" = 2000\n')
    env = {
        "SEALTRAIL_FORWARD_SECRET": SECRET,
        "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": 5,
        "SEALTRAIL_SEALER_PERIOD_SECONDS": 3,
        "SEALTRAIL_MONITOR_REFRESH_SECONDS": 0.5,
    }
    with Receiver() as receiver:
        commands = (["run"], ["forward", "--to", "webhook", "--url", receiver.url])
        processes = [deployment.start(*words, "--monitor-port", 0, env=env) for words in commands]
        probes = [Probe.of(process) for process in processes]
        for number in range(2):
            for probe in probes:
                probe.wait_until_ready()
            fence(own_stack.brokers[0])
            vars(deployment).pop("_producer", None)
            deployment.produce(call(tool=(tool := f"forbidden-{number}")))
            sealing.wait_for_values(deployment, number + 1)
            wait_until(lambda tool=tool: tool in str(receiver.messages()), 120)
        assert [process.stop() for process in processes] == [0, 0]
