import asyncio
import json
import os
import threading

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from sealtrail.chain.keys import SigningKey
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.policy.load import parse_policy
from sealtrail.policy.predicates import judge_signature
from sealtrail.privacy.redactor import Redactor
from sealtrail.recorder import Recorder
from sealtrail.settings.key_files import write_key_pair
from sealtrail.writer.kafka_sink import KafkaSink
from sealtrail.writer.sink import Record
from tests.support.recording import assert_whole_streams, events_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.partitions(1)
SMALL_QUEUE = {"queue.buffering.max.messages": 20}


def test_a_full_queue_refuses_and_what_it_took_outlasts_the_outage(deployment, outage):
    settings = outage.settings(SMALL_QUEUE, timeout_seconds=1)
    recorder = Recorder("agent-1", config=settings)
    with pytest.raises(UnavailableError, match="did not run"):
        recorder.call("late").begin()
    for _ in range(8):
        recorder.log("taken")
    with pytest.raises(UnavailableError, match="full"):
        recorder.log("refused")
    with pytest.raises(UnavailableError, match=r"did not run.*full"):
        recorder.call("refused").begin()
    recorder.resume("an intent", "begun").finish()
    outage.end()
    wait_until(lambda: len(deployment.consume()) == 11)
    recorder.close()

    intent, outcome, *rest = events = events_in(deployment)
    assert_whole_streams(events)
    assert (outcome["intent_id"], outcome["execution_status"]) == (intent["event_id"], "failure")
    assert "did not run" in outcome["result_summary"]
    assert rest[-2]["intent_id"] == "an intent"


def test_an_outcome_is_counted_once_its_retries_end(deployment, outage):
    with Recorder("agent-1", config=outage.settings(timeout_seconds=1, retry_seconds=1)) as recorder:
        recorder.resume("an intent", "begun").finish()
        with pytest.raises(UnavailableError, match=r"dropped: [1-9]|yet: 1"):
            recorder.flush()
        outage.end()
        wait_until(lambda: recorder.log("again") or events_in(deployment, "error"))
    close = events_in(deployment)[-1]
    assert close["dropped"] == close["stream_seq"] + 1 - len(events_in(deployment)) >= 1


def test_aflush_returns_only_once_kafka_has_the_events(deployment, outage):
    async def agent():
        async with Recorder("agent-1", config=outage.settings()) as recorder:
            recorder.log("waiting")
            flushing = asyncio.create_task(recorder.aflush())
            await asyncio.wait([flushing], timeout=0.2)
            assert not flushing.done()
            outage.end()
            await flushing
            assert len(events_in(deployment, "log")) == 1

    asyncio.run(agent())


def test_observe_never_waits_and_later_records_what_it_dropped(deployment, outage):
    recorder = Recorder("agent-1", config=outage.settings(SMALL_QUEUE), mode="observe")
    double = recorder.tool(lambda number: number * 2)
    assert [double(number) for number in range(50)] == list(range(0, 100, 2))
    outage.end()
    wait_until(lambda: events_in(deployment, "error"))
    recorder.close()

    events = events_in(deployment)
    dropped = json.loads(events_in(deployment, "error")[-1]["attributes"])["dropped"]
    assert 0 < dropped == 100 - len(events_in(deployment, "tool_call"))
    assert events[-1]["dropped"] == dropped == events[-1]["stream_seq"] + 1 - len(events)
    assert double(2) == 4  # not even a closed recorder stops a tool


@pytest.mark.parametrize("mode", ["block", "spool", "observe"])
def test_a_stalled_redactor_holds_up_no_event_loop(deployment, monkeypatch, tmp_path, mode):
    monkeypatch.setenv("SEALTRAIL_RECORDER_SPOOL_DIR", str(tmp_path))
    answered = threading.Event()
    redact = Redactor.redact

    def stalled(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        assert answered.wait(60)
        return redact(*arguments, **options)

    async def agent():
        async with Recorder("agent-1", config=deployment.config, mode=mode) as recorder:

            @recorder.tool
            async def echo(text):
                return text

            async with recorder.session():
                plan = ["first"]
                recorder.state_change("plan", after=plan)
                plan.append("changed later")
                recorder.model_call("a-model", tokens_in="many")
                call = asyncio.create_task(echo("a"))
                cancelled = asyncio.create_task(echo("b"))
                await asyncio.sleep(0)
                assert call.done() == (mode == "observe")
                cancelled.cancel()
                await asyncio.wait([cancelled])
                answered.set()
                assert await call == "a"

    monkeypatch.setattr(Redactor, "redact", stalled)
    asyncio.run(agent())
    assert events_in(deployment, "state_change")[0]["after"] == '["first"]'
    summaries = sorted(event["result_summary"] for event in events_in(deployment, "tool_call"))
    assert summaries[2:] == (
        ["a", "b"] if mode == "observe" else ["CancelledError: the tool did not run", "a"]
    )
    assert events_in(deployment)[-1]["dropped"] == 1  # the malformed model call


def test_the_producer_is_rebuilt_after_a_fatal_error(deployment):
    # With this guarantee, a batch that the broker refuses is fatal to the producer.
    kafka = deployment.settings.kafka
    kafka.client.update({"enable.gapless.guarantee": True, "batch.num.messages": 1})
    limit = ConfigEntry("max.message.bytes", "2000", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", deployment.topics.events, incremental_configs=[limit])
    deployment.admin.incremental_alter_configs([topic])[topic].result()
    sink = KafkaSink(kafka, deployment.topics.events)
    try:
        wait_until(lambda: sink.send(Record(b"a", os.urandom(5000))).exception(60))
        refused = sink.send(Record(b"a", os.urandom(5000)))
        behind = [sink.send(Record(b"a", b"%d" % number)) for number in range(20)]
        assert isinstance(refused.exception(60), UnavailableError)
        assert [delivery.exception(60) for delivery in behind] == [None] * 20
    finally:
        sink.close()
    values = [message.value() for message in deployment.consume() if len(message.value()) < 5000]
    assert list(dict.fromkeys(values)) == [b"%d" % number for number in range(20)]


@pytest.mark.parametrize("mode", ["block", "spool"])
def test_every_event_is_signed_with_the_agents_key(deployment, monkeypatch, tmp_path, mode):
    monkeypatch.setenv("SEALTRAIL_RECORDER_SPOOL_DIR", str(tmp_path))
    key = SigningKey.generate("agent")
    write_key_pair(key, private := tmp_path / "agent.key", tmp_path / "agent.pub")
    policy = parse_policy(
        f'[roles.a]\nagents=["*"]\n[signers.a]\nagents=["*"]\nkeys=["{key.public.format()}"]'
    )
    with Recorder("agent-1", config=deployment.config, mode=mode, signing_key_file=private) as recorder:
        recorder.tool(len)("abc")
    verdicts = [judge_signature(policy, "agent-1", m.value(), m.headers(), 0) for m in deployment.consume()]
    assert verdicts == ["good"] * 3


def test_an_unknown_mode_is_named(monkeypatch):
    with pytest.raises(ConfigError, match="block, spool, observe"):
        Recorder("agent-1", mode="async")
    monkeypatch.setenv("SEALTRAIL_RECORDER_MODE", "later")
    with pytest.raises(ConfigError, match="block, spool, observe"):
        Recorder("agent-1")
