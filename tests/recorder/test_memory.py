"""What needs no broker, through the recorder that users test with."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider

from sealtrail.errors import ConfigError, FormatError
from sealtrail.recorder import MemoryRecorder
from sealtrail.writer.background import MAX_COPIED_VALUES, snapshot


def endings(recorder):
    return [(call["execution_status"], call["result_summary"].split(":")[0]) for call in recorder.calls]


def test_it_reads_no_settings_and_shows_calls_redacted(monkeypatch):
    monkeypatch.setenv("SEALTRAIL_CONFIG", "missing.toml")
    recorder = MemoryRecorder()
    with recorder.call("log_in", {"user": "ada", "password": "hunter2-hunter2"}) as call:
        assert endings(recorder) == [("started", "")]
        call.result = "welcome"
    assert endings(recorder) == [("success", "welcome")]
    assert recorder.calls[0]["arguments"]["user"] == "ada"
    assert "hunter2" not in str(recorder.events)


@pytest.mark.parametrize(("full_prompts", "kept"), [(None, ""), (True, "a question")])
def test_prompts_are_kept_only_on_request(full_prompts, kept):
    recorder = MemoryRecorder(full_prompts=full_prompts)
    recorder.model_call("a-model", prompt="a question")
    assert (recorder.events[0]["prompt"], recorder.events[0]["prompt_bytes"]) == (kept, 10)


def test_severity_leaves_out_no_call_and_leaves_no_hole():
    recorder = MemoryRecorder(min_severity="CRITICAL")
    with recorder.session():
        recorder.log("left out")
        recorder.error("left out")
        recorder.tool(len, severity="debug")("abc")
        recorder.rejected("shell", reason="no", severity="debug")
        recorder.credential_access("key", severity="debug")
        recorder.log("kept", severity="critical")
    kinds = ["session_start", *["tool_call"] * 3, "credential_access", "log", "session_end"]
    assert [(event["stream_seq"], event["kind"]) for event in recorder.events] == list(enumerate(kinds))


def test_the_current_span_is_picked_up_unless_one_is_given():
    recorder = MemoryRecorder()
    with TracerProvider(shutdown_on_exit=False).get_tracer("test").start_as_current_span("work") as span:
        recorder.tool(len)("abc")
        recorder.log("given", trace_id="abc")
    recorder.log("outside")
    context = span.get_span_context()
    current = (f"{context.trace_id:032x}", f"{context.span_id:016x}")
    found = [(event["trace_id"], event["span_id"]) for event in recorder.events]
    assert found == [current, current, ("abc", ""), ("", "")]


def test_work_is_followed_from_agent_to_agent():
    planner, writer, remote = map(MemoryRecorder, ("team: planner", "writer", "remote"))
    with planner.session("plan ü:1"):
        with writer.session("draft"), writer.session("section"):
            writer.tool(len)("abc")
            with planner.session("question"):
                planner.log("asked back")
        hand_off = planner.hand_off("remote", reason="it has the data")
    with remote.session("fetch", hand_off=hand_off):
        remote.log("working")

    def parents(events):
        return {(event["parent_agent_id"], event["parent_session_id"]) for event in events}

    assert hand_off.isascii() and " " not in hand_off
    assert parents(writer.events) == parents(remote.events) == {("team: planner", "plan ü:1")}
    assert parents(planner.events[1:4]) == {("writer", "section")}
    assert parents([planner.events[0], planner.events[-1]]) == {("", "")}
    assert planner.events[-2]["inputs"] == {"to_agent": "remote"}
    with pytest.raises(FormatError, match="hand_off"):
        remote.session(hand_off="something else")
    with pytest.raises(FormatError, match="newer"):
        remote.session(hand_off="2:planner:plan:more")
    assert hand_off == "1:team%3A%20planner:plan%20%C3%BC%3A1"  # other releases read it


def test_likely_slips_are_refused_and_not_ignored():
    recorder = MemoryRecorder()
    with pytest.raises(AttributeError):
        recorder.mode = "observe"
    with pytest.raises(AttributeError):
        recorder.call("search").results = "3 pages"
    with pytest.raises(ConfigError, match="full_prompts"):
        MemoryRecorder(full_prompts="false")
    with pytest.raises(FormatError, match="list of texts"):
        recorder.credential_access(["a", "b"])
    with pytest.raises(TypeError, match="attributes"):
        recorder.log("done", pages=3)


def test_a_call_may_begin_and_end_in_different_places():
    before, after = MemoryRecorder(), MemoryRecorder()
    intent_id = before.call("search", {"query": "a"}).begin().intent_id
    resumed = after.resume(intent_id, "search", duration_ms=12)
    resumed.finish(KeyError("gone"))
    resumed.finish()
    (outcome,) = after.events
    assert endings(before) == [("started", "")]
    assert (outcome["intent_id"], outcome["duration_ms"]) == (intent_id, 12)
    with pytest.raises(ConfigError, match="once"):
        resumed.begin()


def test_a_call_that_never_began_is_one_event():
    recorder = MemoryRecorder()
    call = recorder.call("shell", {"command": "ls"})
    call.reject("not allowed")
    call.finish()
    (event,) = recorder.events
    assert (event["execution_status"], event["intent_id"]) == ("rejected", "")
    assert event["arguments"] == {"command": "ls"}


def test_async_tools_of_every_shape_get_their_true_outcome():
    recorder = MemoryRecorder()

    @recorder.tool
    async def doubler():
        number = 0
        while True:
            try:
                number = yield number * 2
            except KeyError:
                number = -1

    async def broken():
        raise ValueError

    @recorder.tool
    async def hang():
        await asyncio.Event().wait()

    async def agent():
        items = doubler()
        assert [await anext(items), await items.asend(4), await items.athrow(KeyError())] == [0, 8, -2]
        await items.aclose()
        await anext(items := doubler())
        with pytest.raises(OSError):
            await items.athrow(OSError())
        with pytest.raises(ValueError):
            await recorder.tool(lambda: broken())()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang(), 0.05)

    asyncio.run(agent())
    failures = [("failure", name) for name in ("OSError", "ValueError", "CancelledError")]
    assert endings(recorder) == [("success", ""), *failures]


def test_a_snapshot_copies_small_values_whole_and_large_ones_outermost():
    small, large = {"list": [1]}, [[number] for number in range(MAX_COPIED_VALUES)]
    event = {"kind": "state_change", "before": small, "after": large}
    snapshot(event)
    small["list"].clear()
    first = large[0]
    large.clear()
    assert (event["before"], len(event["after"])) == ({"list": [1]}, MAX_COPIED_VALUES)
    assert event["after"][0] is first
