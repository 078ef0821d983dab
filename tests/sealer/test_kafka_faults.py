"""Odd records and a meddling admin, on the real broker and store."""

import json
import signal
import time

import fastavro
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from msgspec.structs import replace

from sealtrail.chain.links import MAX_HEADERS
from sealtrail.chain.note import parse_notes
from sealtrail.events.codec import encode
from sealtrail.events.schema import Schema, known_schemas, schema_of
from sealtrail.kafka.admin import Admin
from tests.support import broker_faults, sealing, wait_until
from tests.support.sealing import numbered, problems, seal_once, values

pytestmark = pytest.mark.partitions(1)
LOG_EVENT = {"kind": "log", "agent_id": "a", "timestamp": 0}


def pipeline_alerts(deployment):
    return [
        json.loads(message.value())["unmapped"]
        for message in deployment.consume(deployment.topics.alerts("pipeline"))
    ]


def test_records_deleted_before_sealing_are_declared_and_alerted_and_the_rest_sealed(deployment):
    deployment.produce(*numbered(0, 10))
    seal_once(deployment)
    deployment.produce(*numbered(10, 30))
    broker_faults.delete_below(deployment, 20)
    seal_once(deployment)
    assert values(deployment) == numbered(0, 10) + numbered(20, 30)
    [alert] = pipeline_alerts(deployment)
    assert (alert["kind"], alert["first_lost_offset"], alert["last_lost_offset"]) == ("declared_loss", 10, 19)
    verified = deployment.run("verify")
    assert (verified.returncode, "Offsets 10 to 19 are lost" in verified.stdout) == (3, True)


def test_records_that_vanish_behind_a_checkpoint_read_as_signed_then_lost(deployment):
    deployment.produce(*numbered(0, 10))
    sealer = deployment.start(
        "seal", env={"SEALTRAIL_SEALER_CHECKPOINT_SECONDS": 0.2, "SEALTRAIL_SEALER_PERIOD_SECONDS": 86_400}
    )
    wait_until(lambda: any(b"\n10\n" in m.value() for m in deployment.consume(deployment.topics.checkpoints)))
    sealer.kill()
    pins = parse_notes(deployment.run("checkpoint", "--live").stdout)
    deployment.produce(b"after")
    broker_faults.delete_below(deployment, 10)
    seal_once(deployment)
    assert problems(deployment, pins) == ["declared-loss", "signed-then-lost"]
    last = sealing.manifests(deployment)[-1]
    assert (last.log.generation, values(deployment)) == (1, [b"after"])


def test_a_topic_created_again_and_then_widened_is_reported_and_nothing_is_skipped(deployment):
    deployment.produce(*numbered(0, 3))
    seal_once(deployment)
    broker_faults.recreate_topic(deployment)
    deployment.produce(*numbered(100, 110))
    broker_faults.add_partitions(deployment, 2)
    deployment.produce(b"added", partition=1)
    seal_once(deployment)
    assert values(deployment) == [*numbered(0, 3), *numbered(100, 110), b"added"]
    assert problems(deployment) == ["new-generation"]
    assert [alert["reason"] for alert in pipeline_alerts(deployment)] == ["recreated"]


@pytest.mark.long
def test_a_running_sealer_follows_a_topic_that_is_created_again_and_widened(deployment):
    deployment.produce(*numbered(0, 3))
    quick = {"SEALTRAIL_SEALER_CHECKPOINT_SECONDS": 0.2, "SEALTRAIL_SEALER_PERIOD_SECONDS": 3}
    deployment.start("seal", env=quick)
    sealing.wait_for_values(deployment, 3)
    broker_faults.recreate_topic(deployment)
    deployment.produce(*numbered(100, 110))
    broker_faults.add_partitions(deployment, 2)
    deployment.produce(b"added", partition=1)
    sealing.wait_for_values(deployment, 14)
    assert values(deployment) == [*numbered(0, 3), *numbered(100, 110), b"added"]


def test_transactions_hide_nothing_cause_no_false_loss_and_leave_no_lag(deployment):
    broker_faults.transact(deployment, committed=[b"committed"], aborted=[b"aborted"])
    group = deployment.topics.group("sealer")

    def committed_offset():
        seal_once(deployment)  # a marker is written a moment after its transaction ends
        [answer] = deployment.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)]
        ).values()
        return [p.offset for p in answer.result().topic_partitions if p.topic == deployment.topics.events]

    wait_until(lambda: committed_offset() == [4])
    broker_faults.delete_below(deployment, 4)
    deployment.produce(b"later")
    seal_once(deployment)
    assert (values(deployment), problems(deployment)) == ([b"committed", b"aborted", b"later"], [])
    assert sum(manifest.offsets.undelivered for manifest in sealing.manifests(deployment)) == 2


def test_junk_and_two_schema_versions_share_a_segment_and_cat_names_what_it_cannot_read(
    deployment, monkeypatch, tmp_path
):
    definition = json.loads(schema_of("log").source)
    definition["fields"].append({"name": "added_later", "type": "string", "default": ""})
    newer = Schema(json.dumps(definition).encode())
    monkeypatch.setitem(known_schemas(), newer.prefix, newer)  # as a later sealer would know it
    with (tmp_path / "value").open("wb") as file:
        file.write(newer.prefix)
        fastavro.schemaless_writer(file, newer.parsed, {**LOG_EVENT, "event_id": "newer", "added_later": "x"})
    good = [encode({**LOG_EVENT, "event_id": name}) for name in ("first", "last")]
    sent = [
        good[0],
        None,
        b"",
        b"\xc3\x01unknown!",
        (tmp_path / "value").read_bytes(),
        b"\xff" * 9,
        good[1][:-2],
        good[1],
    ]
    time.sleep(max(0, time.time() % 3600 - 3595) and 5)  # not across an hour's end
    deployment.produce(*sent, key=b"\xff", headers=[("h", None), ("h", b"")])
    seal_once(deployment)
    assert [record[2:] for record in sealing.records(deployment)] == [
        (b"\xff", ((b"h", None), (b"h", b"")), v) for v in sent
    ]
    [manifest] = [manifest for manifest in sealing.manifests(deployment) if manifest.segment]
    assert sorted(schema.sha256 is None for schema in manifest.schemas) == [False, False, True]
    read = deployment.run("cat")
    rows = [json.loads(line) for line in read.stdout.splitlines()]
    assert [(row["event_id"], row.get("added_later")) for row in rows] == [
        ("first", None),
        ("newer", "x"),
        ("last", None),
    ]
    assert (read.returncode, [n for n in range(8) if f"offset {n}" in read.stderr]) == (0, [1, 2, 3, 5, 6])


@pytest.mark.parametrize("fine_before", [0, 100])  # CPython checks a call less once it has run often
def test_a_header_name_that_is_not_text_does_not_stop_the_sealer(deployment, fine_before):
    deployment.produce(*[b"first"] * fine_before, headers=[("fine", b"v")], partition=0)
    broker_faults.produce_with_raw_header(deployment, b"\xff\xfe", b"second")
    broker_faults.produce_with_raw_header(deployment, b"fine", b"third")
    assert deployment.run("seal", "--once").returncode == 0
    assert [(record.headers, record.value) for record in sealing.records(deployment)] == [
        *[(((b"fine", b"v"),), b"first")] * fine_before,
        (((b"sealtrail-unreadable-headers", None),), b"second"),
        (((b"fine", b"v"),), b"third"),
    ]


def test_a_record_with_more_headers_than_a_verifier_reads_is_sealed_without_them(deployment):
    deployment.produce(b"crowded", headers=[("", None)] * (MAX_HEADERS + 1))
    seal_once(deployment)
    assert [(r.headers, r.value) for r in sealing.records(deployment)] == [((), b"crowded")]


@pytest.mark.long
def test_a_sealer_cut_off_across_a_periods_end_calls_no_period_empty_that_had_records(
    own_stack, make_deployment
):
    own_stack.up()
    deployment, [broker] = make_deployment(1, stack=own_stack), own_stack.brokers
    sealer = deployment.start("seal", env={"SEALTRAIL_SEALER_PERIOD_SECONDS": 3})
    wait_until(lambda: sealing.manifests(deployment))
    sealer.send_signal(signal.SIGSTOP)
    time.sleep(0.5)  # the fetch that it had sent is answered, empty
    [sent] = deployment.produce(b"unseen")
    broker.freeze()
    try:
        sealer.send_signal(signal.SIGCONT)
        time.sleep(6)
    finally:
        broker.thaw()
    sealing.wait_for_values(deployment, 1)
    [period] = [manifest.period for manifest in sealing.manifests(deployment) if manifest.record_count]
    assert period.start.timestamp() <= sent.timestamp()[1] / 1000 < period.end.timestamp()


@pytest.mark.long
def test_a_partition_whose_leader_has_died_has_no_offsets(own_stack, make_deployment):
    own_stack.up(brokers=3)
    deployment = make_deployment(3, stack=own_stack)
    admin = Admin(replace(deployment.settings.kafka, timeout_seconds=2))
    partitions = admin.partitions(deployment.topics.events)
    leader = admin.describe(deployment.topics.events).partitions[0].leader.id
    assert admin.ends(partitions) == dict.fromkeys(partitions, 0)
    own_stack.brokers[leader - 1].kill()
    assert set(admin.ends_with_leader(partitions, lambda _: False).values()) == {0}
