"""Each role can do its work with the rights that `permissions` prints, and no more in Kafka."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from sealtrail.archive.s3 import S3Store
from sealtrail.errors import UnavailableError
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka_client.config import client_config, consumer_config, producer_config
from sealtrail.provision.roles import ROLE_NAMES
from sealtrail.sealer.kafka import KafkaSource
from tests.forward.receivers import SECRET, Receiver
from tests.security.secured import succeeded
from tests.support.waiting import wait_until

# The first test also starts the servers and runs the pipeline.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]
REFUSED = KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_the_auditor_verifies_what_was_sealed(sealed, tmp_path):
    (tmp_path / "pin").write_text(sealed.call("auditor", "checkpoint", "--live"))
    report = json.loads(sealed.call("auditor", "verify", "--json", "--pin", tmp_path / "pin"))
    assert report["verdict"] == "intact"
    assert report["records"] == len(sealed.root.consume()) >= 4
    assert "run_shell" in sealed.call("auditor", "cat")
    assert "CASE-1" in sealed.call("auditor", "hold", "list")
    sealed.call("auditor", "report", "--out", tmp_path / "report.html")
    assert "Objects flagged:" in (tmp_path / "report.html").read_text()


def test_the_operator_reads_alerts_and_records_a_review(sealed):
    [alert] = map(json.loads, sealed.call("operator", "alerts", "--json").splitlines())
    assert alert["finding_info"]["analytic"]["name"] == "allowlist"
    assert "run_shell" in sealed.call("operator", "alerts", "show", alert["finding_info"]["uid"])
    sealed.call(
        "operator",
        "review",
        "--since",
        "2020-01-01",
        "--until",
        datetime.now(UTC).isoformat(),
        "--reason",
        "Monthly review",
    )
    assert any(b"Monthly review" in record.value() for record in sealed.root.consume(sealed.topics.control))


def test_the_operator_can_see_how_the_deployment_does(sealed):
    assert sealed.topics.events in sealed.call("operator", "status")
    unchecked = [line for line in sealed.call("operator", "doctor").splitlines() if "ot checked" in line]
    assert len(unchecked) == 2, unchecked  # Kafka's clock and conditional writes take an administrator


@pytest.mark.parametrize(("role", "options"), [("forwarder", []), ("event-forwarder", ["--events"])])
def test_forwarders_deliver(sealed, role, options):
    with Receiver() as receiver:
        command = ["forward", "--once", "--to", "webhook", "--url", receiver.url, *options]
        succeeded(sealed.run(role, *command, env={"SEALTRAIL_FORWARD_SECRET": SECRET}))
    sent = b"".join(request.body for request in receiver.accepted)
    assert b"allowlist" in sent
    assert (b"web_search" in sent) == bool(options)


def test_the_analyst_triages_silences_and_sees_the_live_hour(sealed, tmp_path):
    assert "acknowledged" in sealed.call("analyst", "alerts", "ack", "--rule", "allowlist")
    silence = sealed.call(
        "analyst", "alerts", "silence", "--agent", "nobody", "--for", "1h", "--reason", "Noise"
    )
    sealed.call("analyst", "alerts", "unsilence", silence.strip())
    assert "run_shell" in sealed.call(
        "analyst", "query", "FROM calls", "--live", "--json", "--cache", tmp_path
    )


def test_a_running_sealer_joins_its_group(sealed):
    with closing(KafkaSource(sealed.settings("sealer").kafka)) as source:
        before = len(list(source.new_checkpoints()))
        sealed.root.produce(b"junk is evidence too")
        sealer = sealed.root.start("--config", sealed.config("sealer"), "seal", "--monitor-port", "0")
        wait_until(lambda: list(source.new_checkpoints()), what=f"a checkpoint after the first {before}")
    assert sealer.stop() == 0
    assert "uthoriz" not in sealer.log()


def test_each_role_writes_only_to_its_own_topics(secured):
    topics = secured.topics
    working = {topics.detector_state, topics.detector_tallies, topics.detector_hits}
    pipeline = topics.alerts("pipeline")
    may_write = {
        "agent": {topics.events},
        "gateway": {topics.events},
        "sealer": {topics.checkpoints, pipeline},
        "detector": {topics.control, *topics.alerts_and_sigma, *working, topics.session_stops},
        "forwarder": {pipeline},
        "event-forwarder": {pipeline},
        "auditor": set(),
        "hold-officer": {topics.control},
        "analyst": {topics.control},
        "exciser": {topics.control},
        "table-writer": {topics.control},
        "operator": {topics.control, topics.orders},
    }
    every = set().union(*may_write.values())
    for role in ROLE_NAMES:
        producer = Producer({**producer_config(secured.settings(role).kafka), "enable.idempotence": False})
        answers = {}
        for topic in every - may_write[role]:
            producer.produce(topic, b"forged", on_delivery=lambda e, m, to=answers: to.update({m.topic(): e}))
        producer.flush()
        assert {topic: error and error.code() for topic, error in answers.items()} == dict.fromkeys(
            every - may_write[role], REFUSED
        ), role


@pytest.mark.parametrize("role", ["agent", "gateway", "forwarder", "auditor", "hold-officer"])
def test_cannot_read_events_from_kafka(sealed, role):
    config = consumer_config(sealed.settings(role).kafka, group="own", committed_only=False)
    with closing(Consumer(config)) as consumer:
        if sees_events(consumer, sealed):
            consumer.assign([TopicPartition(sealed.topics.events, number, 0) for number in range(2)])
            [answer] = wait_until(lambda: [m for m in consumer.consume(1, 0.1) if m.topic()])
            assert answer.error().code() == REFUSED


def sees_events(client, secured):
    """A login that is refused the topic's metadata cannot even find the broker to ask."""
    events = secured.topics.events
    error = client.list_topics(events, 60).topics[events].error
    assert error is None or error.code() == REFUSED
    return error is None


@pytest.mark.parametrize("role", ROLE_NAMES)
def test_cannot_delete_events_or_shorten_their_retention(sealed, role):
    admin, events = AdminClient(client_config(sealed.settings(role).kafka)), sealed.topics.events
    shorter = ConfigEntry("retention.ms", "1", incremental_operation=AlterConfigOpType.SET)
    for answers in (
        *([admin.delete_records([TopicPartition(events, 0, -1)])] if sees_events(admin, sealed) else []),
        admin.delete_topics([events]),
        admin.incremental_alter_configs([ConfigResource("topic", events, incremental_configs=[shorter])]),
    ):
        with pytest.raises(KafkaException) as refusal:
            [answer.result() for answer in answers.values()]
        assert refusal.value.args[0].code() == REFUSED


def test_a_missing_permission_is_named(secured):
    with pytest.raises(UnavailableError, match="S3 credentials and their permissions"):
        S3Store(secured.settings("agent").archive).folders("")
    cluster = KafkaClient(secured.settings("agent").kafka)
    with pytest.raises(UnavailableError, match="lacks a permission"), cluster.wrap_errors("looking"):
        cluster.partitions(secured.topics.control)
