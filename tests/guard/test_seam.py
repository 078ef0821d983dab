import asyncio
import inspect

import pytest

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.recorder import MemoryRecorder

KEY = "ghp_" + "a1B2" * 9


def tools_of_each_kind(ran, result):
    def plain():
        ran.append(1)
        return result

    async def coroutine():
        return plain()

    def generator():
        yield plain()

    async def async_generator():
        yield plain()

    return [plain, coroutine, generator, async_generator]


def result_of(returned):
    async def only_item():
        [item] = [item async for item in returned]
        return item

    if inspect.isgenerator(returned):
        [item] = returned
        return item
    if inspect.isasyncgen(returned):
        return asyncio.run(only_item())
    return asyncio.run(returned) if inspect.iscoroutine(returned) else returned


@pytest.mark.parametrize("kind", range(4))
def test_a_refused_tool_returns_the_reason_and_is_one_event(guarded, kind):
    recorder, ran = guarded(), []
    reason = result_of(recorder.tool(tools_of_each_kind(ran, "done")[kind], name="wipe")())
    [event] = recorder.events
    assert reason == "Refused: the role coder may not use this tool. Use another."
    assert (event["execution_status"], event["rejection_reason"], ran) == ("rejected", reason, [])


@pytest.mark.parametrize("kind", range(4))
def test_secrets_in_results_are_masked(guarded, kind):
    recorder = guarded("mask_results = true")
    tool = tools_of_each_kind([], {"note": f"ann@example.com has {KEY}"})[kind]
    assert result_of(recorder.tool(tool, name="read_note")()) == {"note": "ann@example.com has [secret]"}
    assert [call["execution_status"] for call in recorder.calls] == ["success"]


def test_other_results_are_untouched(guarded):
    clean = ("a", object())
    assert guarded("mask_results = true").mask_result(clean) is clean
    assert guarded().mask_result(KEY) == MemoryRecorder().mask_result(KEY) == KEY


def test_the_lower_forms_raise(guarded):
    recorder = guarded()
    with pytest.raises(RefusedError), recorder.call("wipe"):
        pytest.fail("it ran")
    call = recorder.call("wipe", {"all": True})
    with pytest.raises(RefusedError):
        asyncio.run(call.abegin())
    call.finish()
    assert [(event["execution_status"], event["arguments"]) for event in recorder.events] == [
        ("rejected", None),
        ("rejected", {"all": True}),
    ]


def test_a_refusal_inside_a_tool_is_that_tools_failure(guarded):
    recorder = guarded()
    with pytest.raises(RefusedError):
        recorder.tool(lambda: recorder.call("wipe").begin(), name="read_all")()
    assert [call["execution_status"] for call in recorder.calls] == ["failure", "rejected"]


@pytest.mark.parametrize(
    ("tool", "arguments", "fields", "reason"),
    [
        ("fetch", {"h": ["$CRED{root_key}"]}, {}, "may not use this credential"),
        ("fetch", {}, {"credential_handles_used": ["root_key"]}, "may not use this credential"),
        ("read_a", {"h": "$CRED{tied_key}"}, {}, "may not be given to this tool"),
        ("fetch", {"h": "$CRED{tied_key}", "url": "https://other.example"}, {}, "to this host"),
        ("read_a", '{"path": "/"}', {}, "by its name"),
    ],
)
def test_refusals(guarded, tool, arguments, fields, reason):
    with pytest.raises(RefusedError, match=reason):
        guarded().call(tool, arguments, **fields).begin()


def test_an_approved_credential_passes(guarded):
    recorder = guarded()
    with recorder.call("fetch", {"h": "$CRED{tied_key}", "url": "https://api.example/a"}):
        pass
    assert recorder.calls[0]["execution_status"] == "success"


def test_an_unknown_agent_may_use_nothing_whatever_role_it_claims(guarded):
    with pytest.raises(RefusedError, match="no role"):
        guarded(agent_id="stranger", agent_role="coder").call("fetch").begin()


def test_arguments_that_do_not_fit_the_signature_are_refused(guarded):
    assert "do not fit" in guarded().tool(lambda path: "ran", name="read_a")("a", "b")


def test_a_broken_policy_refuses_until_it_is_mended(guarded, tmp_path, caplog):
    tool = guarded().tool(lambda: "ran", name="fetch")
    text = (policy := tmp_path / "policy.toml").read_text()
    policy.write_text("[roles")
    assert "could not check" in tool()
    assert "not valid TOML" in caplog.text
    policy.write_text(text)
    assert tool() == "ran"
    policy.write_text(text.replace(', "fetch"]', "]"))
    assert "may not use" in tool()


def test_the_setting_switches_it_on(guarded, tmp_path):
    guarded()
    (config := tmp_path / "s.toml").write_text('[policy]\nfile = "policy.toml"\n[guard]\nenabled = true')
    assert "Refused" in MemoryRecorder("coder-01", config=config).tool(lambda: "ran")()
    assert MemoryRecorder("coder-01", config=config, guard=False).tool(lambda: "ran")() == "ran"
    with pytest.raises(ConfigError, match=r"policy\.file"):
        MemoryRecorder(guard=True)


def test_another_gate_can_stand_in_for_the_guard():
    class Closed:
        def __init__(self, agent_id, settings, write):
            self.agent_id = agent_id

        def admit(self, intent):
            raise RefusedError(f"{self.agent_id} may not call {intent['tool_name']}.")

    recorder = MemoryRecorder("a", guard=Closed)
    assert recorder.tool(pytest.fail, name="t")() == "a may not call t."
    assert [call["execution_status"] for call in recorder.calls] == ["rejected"]
