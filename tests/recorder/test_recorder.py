import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.codec import decode
from sealtrail.recorder import Recorder
from sealtrail.writer.control import publish_control
from tests.support.recording import assert_whole_streams, dead_broker, events_in


@pytest.fixture
def recorder(deployment):
    with Recorder(agent_id="agent-1", config=deployment.config, agent_role="researcher") as made:
        yield made


@pytest.mark.partitions(4)
def test_a_call_is_an_intent_then_an_outcome_that_names_it(deployment, recorder):
    @recorder.tool
    def fetch(url, key="$CRED{search_key}", **options):
        return "a page"

    with recorder.session("sess-42", on_behalf_of="a customer", purpose="support"):
        assert fetch("https://Example.com/a", retries=2) == "a page"
    recorder.log("outside")
    recorder.close()

    messages = deployment.consume()
    assert {(message.key(), message.partition()) for message in messages} == {(b"agent-1", 3)}  # as from Java
    events = [decode(message.value()) for message in messages]
    start, intent, outcome, end, outside, _ = events
    assert_whole_streams(events)
    assert (start["kind"], end["kind"], end["outcome"]) == ("session_start", "session_end", "success")
    arguments = {"url": "https://Example.com/a", "key": "$CRED{search_key}", "retries": 2}
    assert json.loads(intent["arguments"]) == arguments
    assert (intent["credential_handles_used"], intent["destination_hosts"]) == (
        ["search_key"],
        ["example.com"],
    )
    assert (intent["execution_status"], outcome["execution_status"]) == ("started", "success")
    assert (outcome["intent_id"], outcome["arguments"]) == (intent["event_id"], "")
    assert (outcome["tool_name"], outcome["result_summary"]) == ("fetch", "a page")
    shared = {(event["session_id"], event["on_behalf_of"], event["agent_role"]) for event in events[:4]}
    assert shared == {("sess-42", "a customer", "researcher")}
    assert (intent["purpose"], outside["session_id"]) == ("support", "")


def test_every_way_that_a_call_ends_gets_an_outcome(deployment, recorder):
    @recorder.tool(name="renamed")
    def broken():
        raise KeyError("gone")

    @recorder.tool
    def pages():
        yield from (1, 2)

    @recorder.tool
    async def chunks():
        yield 1

    async def cancel_one():
        running = asyncio.Event()

        async def hang():
            async with recorder.call("hang"):
                running.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(hang())
        await running.wait()
        task.cancel()
        await asyncio.wait([task])
        assert [chunk async for chunk in chunks()] == [1]

    with pytest.raises(KeyError):
        broken()
    with pytest.raises(TypeError):
        broken("unexpected")
    assert list(pages()) == [1, 2]
    asyncio.run(cancel_one())
    with recorder.call("refused", {}) as call:
        call.reject("not allowed")
    with recorder.call("soft") as call:
        call.fail("HTTP 500")
        call.cost_usd = "not a number"
    recorder.close()

    outcomes = [event for event in events_in(deployment, "tool_call") if event["intent_id"]]
    assert [(o["tool_name"], o["execution_status"], o["result_summary"].split(":")[0]) for o in outcomes] == [
        ("renamed", "failure", "KeyError"),
        ("renamed", "failure", "TypeError"),
        ("pages", "success", ""),
        ("hang", "failure", "CancelledError"),
        ("chunks", "success", ""),
        ("refused", "rejected", ""),
        ("soft", "failure", "HTTP 500"),
    ]


def test_threads_and_tasks_keep_their_sessions_and_the_stream_its_order(deployment, recorder):
    @recorder.tool
    async def echo(name):
        await asyncio.sleep(0)
        return name

    async def task(name):
        async with recorder.session(name):
            assert await echo(name) == name

    async def tasks(thread):
        await asyncio.gather(*(task(f"{thread}-{number}") for number in range(25)))

    assert inspect.iscoroutinefunction(echo)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda thread: asyncio.run(tasks(thread)), range(8)))
    recorder.close()

    events = events_in(deployment)
    assert len(assert_whole_streams(events)) == 1
    outcomes = [event for event in events if event.get("intent_id")]
    assert len(outcomes) == 200
    assert all(outcome["session_id"] == outcome["result_summary"] for outcome in outcomes)


def test_threads_that_wait_at_once_each_get_their_acknowledgement(deployment, recorder):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(recorder.tool(abs), range(200))) == list(range(200))
    recorder.close()
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [401]


def test_each_other_kind_has_a_method(deployment, recorder):
    recorder.rejected("shell", {"command": "deploy $CRED{prod}"}, reason="not allowed")
    recorder.model_call("a-model", tokens_in=12, prompt="private", cost_usd=0.5)
    recorder.decision("search", inputs={"options": ("search", "ask")}, reason="faster")
    recorder.state_change("plan", before=[], after=["search"])
    recorder.credential_access("$CRED{a}", "b", granted=False)
    recorder.approval("request-1", "requested")
    recorder.error(ValueError("bad"))
    recorder.flush()
    with pytest.raises(TypeError, match="Did you mean `tokens_in`"):
        recorder.model_call("a-model", token_in=1)

    rejected, model, decision, change, access, approval, error = events_in(deployment)
    assert (rejected["execution_status"], rejected["credential_handles_used"]) == ("rejected", ["prod"])
    assert (model["tokens_in"], model["prompt"], model["prompt_bytes"]) == (12, "", 7)
    assert (decision["inputs"], change["after"]) == ('{"options":["search","ask"]}', '["search"]')
    assert (access["credential_handles_used"], access["granted"]) == (["a", "b"], False)
    assert (approval["step"], error["error_type"]) == ("requested", "ValueError")


def test_failing_to_record_an_outcome_leaves_the_result_alone(recorder, caplog):
    @recorder.tool
    def last():
        recorder.close()
        return 7

    with recorder.session():
        assert last() == 7
    assert "an outcome was not recorded" in caplog.text
    with pytest.raises(ConfigError, match="closed"):
        last()


@pytest.mark.slow
def test_no_tool_runs_without_kafka_and_the_event_loop_goes_on(monkeypatch, caplog):
    ran = []

    async def attempt(recorder):
        async def tool():
            ran.append("async")

        call = asyncio.create_task(recorder.tool(tool)())
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert not call.done()  # a blocked loop would have returned here only after the time-out
        with pytest.raises(UnavailableError, match=r"did not run.*127\.0\.0\.1"):
            await asyncio.gather(asyncio.to_thread(recorder.tool(ran.append), "plain"))
        with pytest.raises(UnavailableError, match="did not run"):
            await call

    with dead_broker() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with Recorder("agent-1") as recorder:
            asyncio.run(attempt(recorder))
    assert ran == []
    assert "did not acknowledge: 5" in caplog.text


def test_missing_settings_are_named_at_once(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=r"kafka\.bootstrap_servers"):
        Recorder("agent-1")


def test_a_control_event_stands_alone_on_the_control_topic(deployment):
    action = {"kind": "operator_action", "agent_id": "detect", "action": "load", "details": {"roles": 2}}
    publish_control(deployment.settings, action)
    (event,) = events_in(deployment, topic=deployment.topics.control)
    assert (event["action"], event["details"], event["stream_id"]) == ("load", '{"roles":2}', "")
