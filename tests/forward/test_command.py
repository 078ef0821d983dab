import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer, TopicPartition

from sealtrail.forward.destination import destination_of
from sealtrail.forward.forwarder import Forwarder
from sealtrail.kafka_client.config import producer_config
from sealtrail.settings.sections import ForwardSettings
from tests.detect.events import call
from tests.detect.ocsf import valid_finding
from tests.forward.receivers import SECRET, finding
from tests.support import broker_faults, wait_until

pytestmark = pytest.mark.partitions(2)
ENV = {"SEALTRAIL_FORWARD_SECRET": SECRET, "SEALTRAIL_FORWARD_TO": "Webhook"}


def publish(deployment, *names):
    deployment.produce(*map(finding, names), topic=deployment.topics.alerts("allowlist"))


def forwarder(deployment, url, stop=None, content="alerts", **options):
    destination = destination_of(ForwardSettings(to="webhook", url=url, secret=SECRET))
    return Forwarder(
        deployment.settings.kafka,
        destination,
        content,
        stop or threading.Event(),
        once=stop is None,
        **options,
    )


def test_what_was_not_accepted_before_a_kill_is_sent_again_and_nothing_else(deployment, receiver):
    publish(deployment, "a", "b", "c")
    receiver.script(200, then=503)
    running = deployment.start("forward", "--url", receiver.url, env=ENV)
    wait_until(lambda: len(receiver.requests) > 2)
    running.kill()
    running.wait()
    receiver.script()
    forwarder(deployment, receiver.url).run()
    assert receiver.messages() == ["a", "b", "c"]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 3
    forwarder(deployment, f"{receiver.url}/second").run()
    assert receiver.messages() == ["a", "b", "c"] * 2


def test_a_former_leaders_short_log_makes_it_send_nothing_again(deployment, receiver, monkeypatch):
    publish(deployment, "a", "b")
    forwarder(deployment, receiver.url).run()
    broker_faults.answer_as_a_former_leader(monkeypatch, deployment.topics.alerts("allowlist"), 1)
    forwarder(deployment, receiver.url).run()
    assert receiver.messages() == ["a", "b"]


def test_a_long_wait_for_the_receiver_closes_the_reader_and_skips_nothing(deployment, receiver):
    publish(deployment, "a")
    receiver.script(then=503)
    waiting = forwarder(deployment, receiver.url, stop := threading.Event(), idle_reader_seconds=1)
    (running := threading.Thread(target=waiting.run)).start()
    try:
        wait_until(lambda: receiver.requests and waiting._reader.closed)
        publish(deployment, "b")
        receiver.script()
        wait_until(lambda: "b" in receiver.messages())
    finally:
        stop.set()
        running.join()
    assert receiver.messages() == ["a", "b"]


def test_once_exits_4_while_it_is_down_and_1_for_a_record_set_aside(deployment, receiver):
    publish(deployment, "a")
    deployment.produce(b"junk", topic=deployment.topics.alerts("rejections"))
    deployment.produce(call(tool="first"), call(tool="poison"), call(tool="last"), partition=1)
    arguments = ("forward", "--once", "--events", "--url", receiver.url)
    receiver.script(then=(503, b"", {"Retry-After": "600"}))
    down = deployment.run(*arguments, env=ENV)
    assert (down.returncode, "HTTP 503" in down.stderr) == (4, True)
    receiver.answer = lambda request: 400 if b"poison" in request.body else 200
    up = deployment.run(*arguments, env=ENV)
    assert (up.returncode, "events: delivered 2, set aside 1" in up.stderr) == (1, True)
    taken = [request.verified()["data"] for request in receiver.accepted]
    assert [data["tool_name"] for data in taken if "tool_name" in data] == ["first", "last"]
    [notice] = [valid_finding(m.value()) for m in deployment.consume(deployment.topics.alerts("pipeline"))]
    assert notice in taken
    assert "a" in receiver.messages()


def test_once_beside_a_running_forwarder_waits_for_it_and_aborted_alerts_stay_back(deployment, receiver):
    producer = Producer({**producer_config(deployment.settings.kafka), "transactional.id": deployment.bucket})
    producer.init_transactions(60)
    for name, end in (("kept", producer.commit_transaction), ("aborted", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(deployment.topics.alerts("allowlist"), finding(name))
        producer.flush()
        end(60)
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(forwarder(deployment, receiver.url, stop).run)
        try:
            wait_until(receiver.messages)
            publish(deployment, *"abc")
            forwarder(deployment, receiver.url).run()
            assert set(receiver.messages()) == {"kept", *"abc"}
        finally:
            stop.set()
        running.result()


def test_records_that_expired_unsent_are_an_alert(deployment, receiver):
    forwarder(deployment, receiver.url, content="events").run()
    deployment.produce(call(), call(), call(tool="left"), partition=0)
    for deletion in deployment.admin.delete_records(
        [TopicPartition(deployment.topics.events, 0, 2)]
    ).values():
        deletion.result()
    forwarder(deployment, receiver.url, content="events").run()
    assert [request.verified()["data"]["tool_name"] for request in receiver.accepted] == ["left"]
    [notice] = [valid_finding(m.value()) for m in deployment.consume(deployment.topics.alerts("pipeline"))]
    assert "offsets 0 to 1 were deleted" in notice["message"]
