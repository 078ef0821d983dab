"""librdkafka's clients do not always find a cluster again after its brokers were fenced."""

import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import certifi
import pytest
from confluent_kafka import KafkaError, KafkaException
from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.errors import UnavailableError
from sealtrail.kafka.admin import Admin
from sealtrail.kafka.member import Member
from sealtrail.kafka.reader import Reader
from sealtrail.kafka_client.liveness import REPORTS_UNTIL_DEAD, RETRY_SECONDS, ReplaceableClient
from sealtrail.monitoring.monitor import Monitor
from sealtrail.sealer.kafka import KafkaSource
from sealtrail.service.deployment import Deployment
from sealtrail.service.seal import run_sealer
from sealtrail.settings.sections import KafkaSettings
from sealtrail.writer.kafka_sink import KafkaSink
from sealtrail.writer.sink import Record
from tests.detect.events import call
from tests.forward.receivers import SECRET, Receiver
from tests.operating.tools import Probe
from tests.support import sealing, wait_until
from tests.support.recording import dead_broker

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


def lose_brokers(client, watch=None):
    for _ in range(REPORTS_UNTIL_DEAD):
        (watch or client.watch).read_statistics(report(("learned", "INIT")))


def test_a_sealers_dead_reader_fails_its_partitions_and_is_replaced(deployment):
    deployment.produce(b"one")
    partition = Partition(deployment.topics.events, 0)
    with closing(KafkaSource(deployment.settings.kafka)) as source:
        source.start(partition, 0)
        lose_brokers(source._readers[False].consumer)
        assert "lost every broker" in source.poll()[partition].error
        source.start(partition, 0)
        assert wait_until(source.poll)[partition].records.values == [b"one"]


@pytest.mark.long
def test_a_sealer_seals_on_after_new_clients_could_not_be_made(deployment, monkeypatch, caplog):
    clients, refusing = [], threading.Event()

    def connect(self):
        if refusing.is_set():
            raise KafkaException(KafkaError(KafkaError._INVALID_ARG, "ssl.ca.location failed"))
        real_connect(self)
        clients.append(self)

    real_connect = ReplaceableClient._connect
    monkeypatch.setattr(ReplaceableClient, "_connect", connect)
    caplog.set_level(logging.INFO, "sealtrail")
    settings = replace(deployment.settings, sealer=replace(deployment.settings.sealer, period_seconds=1))
    monitor = Monitor(settings.monitor, threading.Event())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_sealer, Deployment(settings), monitor)
        try:
            deployment.produce(b"before")
            sealing.wait_for_values(deployment, 1)
            refusing.set()
            for client in clients:
                client.failed = True
            wait_until(lambda: running.done() or "reading checkpoints (ssl.ca.location" in caplog.text)
            assert not running.done()
            deployment.produce(b"during")
            refusing.clear()
            sealing.wait_for_values(deployment, 2)
        finally:
            monitor.stop.set()
    running.result()
    assert sealing.values(deployment) == [b"before", b"during"]
    assert set(sealing.problems(deployment)) <= {"uncovered"}  # periods of a second pass while it stops


def test_a_reader_and_a_member_outlive_a_missing_certificate_file(tmp_path):
    authority, pem = tmp_path / "ca.pem", Path(certifi.where()).read_bytes()
    authority.write_bytes(pem)
    with dead_broker() as env:
        tls = {"security.protocol": "SSL", "ssl.ca.location": str(authority)}
        kafka = KafkaSettings(bootstrap_servers=env["SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS"], client=tls)
        with Reader(kafka, group="g", committed_only=False) as reader, closing(Member(kafka, "g")) as member:
            clients = (reader.consumer, member.client)
            first = [client.current for client in clients]

            def replaced():
                reader.poll()
                member.poll(0.05)
                return [client.current is not old for client, old in zip(clients, first, strict=True)]

            authority.unlink()
            for client in clients:
                client.failed = True
            time.sleep(RETRY_SECONDS)
            assert replaced() == [False, False]
            authority.write_bytes(pem)
            wait_until(lambda: all(replaced()))


def test_a_producer_that_lost_every_broker_is_replaced_and_sends_what_it_held(deployment):
    with closing(KafkaSink(deployment.settings.kafka, deployment.topics.events, linger_ms=4000)) as sink:
        sink.check()
        sink.send(Record(b"key", b"first"))
        held = sink.send(Record(b"key", b"second"))
        first_watch = sink._producer.watch
        wait_until(
            lambda: sink._producer.watch is not first_watch or lose_brokers(sink._producer, first_watch)
        )
        sink.send(Record(b"key", b"third"))
        sink.wait(held)
        wait_until(lambda: not sink._open)
    partition = Partition(deployment.topics.events, 0)
    with Reader(deployment.settings.kafka, group="g", committed_only=False) as reader:
        found = reader.read_range({partition: 0}, Admin(deployment.settings.kafka).ends([partition]))
        assert [value for _, records in found for value in records.values] == [b"first", b"second", b"third"]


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


@pytest.mark.long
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


@pytest.mark.long
def test_recorder_sealer_detectors_and_forwarder_work_on_after_the_only_broker_was_fenced(
    own_stack, make_deployment
):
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
    kafka = replace(deployment.settings.kafka, client={"topic.metadata.refresh.interval.ms": 2000})
    sink = KafkaSink(kafka, deployment.topics.events, retry_seconds=100)
    with Receiver() as receiver, closing(sink):
        commands = (["run"], ["forward", "--to", "webhook", "--url", receiver.url])
        processes = [deployment.start(*words, "--monitor-port", 0, env=env) for words in commands]
        probes = [Probe.of(process) for process in processes]
        for number in range(2):
            for probe in probes:
                probe.wait_until_ready()
            fence(own_stack.brokers[0])
            sink.send(Record(b"agent", call(tool=(tool := f"forbidden-{number}"))))
            sealing.wait_for_values(deployment, number + 1)
            wait_until(lambda tool=tool: tool in str(receiver.messages()), 120)
        assert [process.stop() for process in processes] == [0, 0]
