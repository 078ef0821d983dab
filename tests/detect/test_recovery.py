"""Crashes, rivals and lost records, on the real broker."""

import json
import threading

import msgspec
import pytest
from confluent_kafka import Producer, TopicPartition

from sealtrail.base.backoff import call_with_deadline
from sealtrail.detect.detector import Detector
from sealtrail.detect.state import DetectorState
from sealtrail.errors import ConfigError
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka_client.config import producer_config
from sealtrail.policy.load import parse_policy
from sealtrail.rules.registry import REGISTRY
from sealtrail.rules.rejections.tallies import Row, Tally
from tests.detect.events import POLICY, Announcements, call, created, named, uid
from tests.support import broker_faults, wait_until


def detect_once(deployment, rule, announcer=None, policy=POLICY):
    kafka, announcer = deployment.settings.kafka, announcer or Announcements()
    Detector(kafka, REGISTRY[rule], parse_policy(policy), announcer, threading.Event()).run(once=True)


def refuse(_):
    raise ConfigError("refused")


def published(deployment, rule):
    return [json.loads(message.value()) for message in deployment.consume(deployment.topics.alerts(rule))]


def burst(deployment):
    """Each partition's agent makes 50 calls of a forbidden tool, all rejected."""
    for partition in range(deployment.partitions):
        values = [call(f"writer-{partition}", "shell", "rejected") for _ in range(50)]
        deployment.produce(*values, partition=partition)


def assert_each_alert_once(deployment, rule, expected_counts):
    findings = published(deployment, rule)
    latest = {uid(finding): finding["count"] for finding in findings}
    assert sorted(map(uid, created(findings))) == sorted(latest)
    assert sorted(latest.values()) == expected_counts


@pytest.mark.partitions(2)
def test_a_rebalance_and_a_kill_in_mid_burst_lose_and_repeat_nothing(watched):
    running = watched.start("detect", "--rule", "allowlist", "--rule", "rejections")
    burst(watched)
    wait_until(lambda: published(watched, "allowlist"))
    burst(watched)
    assert watched.run("detect", "--once", "--rule", "allowlist", "--rule", "rejections").returncode == 0
    assert len(created(published(watched, "rejections"))) == 3
    burst(watched)
    running.kill()
    burst(watched)
    assert watched.run("detect", "--once").returncode == 0
    assert_each_alert_once(watched, "allowlist", [200, 200])
    assert_each_alert_once(watched, "rejections", [200, 200, 400])


@pytest.mark.partitions(1)
def test_a_former_leaders_short_log_makes_no_detector_go_back(watched, monkeypatch):
    burst(watched)
    detect_once(watched, "allowlist")
    broker_faults.answer_as_a_former_leader(monkeypatch, watched.topics.events, 10)
    detect_once(watched, "allowlist")
    assert published(watched, "pipeline") == []
    assert_each_alert_once(watched, "allowlist", [50])


@pytest.mark.partitions(1)
def test_a_detector_that_lost_its_partitions_cannot_commit(watched, monkeypatch):
    stale, commit = [], DetectorState.commit

    def remember_membership(store, tasks, membership):
        stale[:] = [membership]
        commit(store, tasks, membership)

    def commit_once_as_the_member_that_left(store, tasks, membership):
        commit(store, tasks, stale.pop() if stale and tasks[0].processor.output.alerts else membership)

    monkeypatch.setattr(DetectorState, "commit", remember_membership)
    detect_once(watched, "allowlist")
    burst(watched)
    monkeypatch.setattr(DetectorState, "commit", commit_once_as_the_member_that_left)
    detect_once(watched, "allowlist")
    attempts = watched.consume(watched.topics.alerts("allowlist"), committed_only=False)
    assert len(created(json.loads(message.value()) for message in attempts)) == 2
    assert_each_alert_once(watched, "allowlist", [50])


@pytest.mark.partitions(1)
def test_state_is_read_only_once_the_last_owners_transaction_has_ended(watched):
    producer = Producer(
        {**producer_config(watched.settings.kafka), "transactional.id": watched.topics.prefix}
    )
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(watched.topics.detector_state, b"late", "1/allowlist/0/entry")
    producer.flush()
    commit = threading.Timer(1, producer.commit_transaction)
    commit.start()
    saved = DetectorState(
        KafkaClient(watched.settings.kafka), None, "allowlist", watched.topics.group("test")
    ).load(["0"])
    commit.join()
    assert saved == {"0": {"entry": b"late"}}


@pytest.mark.partitions(1)
def test_an_aborted_event_alerts_and_deleted_ones_are_reported(watched):
    events = watched.topics.events
    producer = Producer(
        {**producer_config(watched.settings.kafka), "transactional.id": watched.topics.prefix}
    )
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(events, call(tool="hidden"))
    producer.flush()
    producer.abort_transaction()
    detect_once(watched, "allowlist")
    _, kept = watched.produce(call(tool="deleted"), call(tool="kept"))
    for deletion in watched.admin.delete_records([TopicPartition(events, 0, kept.offset())]).values():
        deletion.result()
    detect_once(watched, "allowlist")
    assert [named(finding, "tool") for finding in published(watched, "allowlist")] == [["hidden"], ["kept"]]
    assert [finding["unmapped"]["kind"] for finding in published(watched, "pipeline")] == ["unjudged_records"]


@pytest.mark.partitions(1)
def test_a_record_with_no_value_or_a_header_name_that_is_not_text_stops_no_rule(watched):
    watched.produce(*[None] * 100)  # enough for the interpreter to specialise the reader's calls
    broker_faults.produce_with_raw_header(watched, b"\xff\xfe", call(tool="shell"))
    detect_once(watched, "allowlist")
    assert_each_alert_once(watched, "allowlist", [1])


@pytest.mark.long
def test_a_running_detector_outlives_a_broker_that_is_killed(own_stack, make_deployment):
    own_stack.up()
    deployment = make_deployment(1, stack=own_stack)
    deployment.policy_file.write_text(POLICY)
    running = deployment.start("detect", "--rule", "allowlist", env={"SEALTRAIL_KAFKA_TIMEOUT_SECONDS": 5})
    burst(deployment)
    wait_until(lambda: published(deployment, "allowlist"))
    own_stack.brokers[0].kill()
    own_stack.up()
    deployment.produce(call("writer-0", "shell"), call("writer-1", "shell"))
    wait_until(lambda: len(published(deployment, "allowlist")) > 1, timeout=120)
    assert running.stop() == 0
    detect_once(deployment, "allowlist")
    assert_each_alert_once(deployment, "allowlist", [1, 51])


@pytest.mark.partitions(2)
def test_tallies_that_were_passed_over_are_read_again(watched, monkeypatch):
    monkeypatch.setattr("sealtrail.rules.rejections.buffer.MAX_WAITING_BYTES", 0)
    rows = [Row("writer-1", "writer", calls=1, rejected=1)]
    ahead = [Tally(0, bucket, rows) for bucket in range(1, 21)]
    tallies = map(msgspec.msgpack.encode, [*ahead, Tally(1, 10, []), Tally(1, 21, [])])
    watched.produce(*tallies, topic=watched.topics.detector_tallies)
    detect_once(watched, "rejections")
    assert_each_alert_once(watched, "rejections", [20, 20])


@pytest.mark.partitions(1)
def test_an_activation_whose_owner_died_before_announcing_it_is_announced_by_the_next(watched):
    dying, next_owner, second = Announcements(), Announcements(), POLICY + "# 2"
    dying.announce_activations = refuse
    with pytest.raises(ConfigError):
        detect_once(watched, "allowlist", dying)
    detect_once(watched, "allowlist", next_owner, second)
    announced = [(one.number, one.policy_sha256) for one in next_owner.activations]
    assert announced == [(0, parse_policy(POLICY).sha256), (1, parse_policy(second).sha256)]


def test_a_policy_that_cannot_be_announced_judges_nothing(watched):
    announcer = Announcements()
    announcer.announce_policy = refuse
    burst(watched)
    with pytest.raises(ConfigError):
        detect_once(watched, "allowlist", announcer)
    assert published(watched, "allowlist") == []


@pytest.mark.partitions(1)
def test_a_commit_that_hangs_is_given_up_and_done_again(watched, monkeypatch):
    hung, release = threading.Event(), threading.Event()

    class HangsOnce(Producer):
        def send_offsets_to_transaction(self, *arguments):
            if hung.is_set():
                return super().send_offsets_to_transaction(*arguments)
            hung.set()
            return release.wait()

    monkeypatch.setattr("sealtrail.kafka.transactions.Producer", HangsOnce)
    monkeypatch.setattr(
        "sealtrail.kafka.transactions.call_with_deadline",
        lambda call, seconds: call_with_deadline(call, seconds if hung.is_set() else 1),
    )
    burst(watched)
    detect_once(watched, "allowlist")
    release.set()
    assert hung.is_set()
    assert_each_alert_once(watched, "allowlist", [50])
