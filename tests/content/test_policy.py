"""The policy's `locked_tools`, `hashed_tools` and `hashed_fields`."""

import json
from hashlib import sha256

import pytest
from msgspec.structs import replace

from sealtrail.errors import ConfigError
from sealtrail.events.codec import decode
from sealtrail.policy.load import parse_policy
from sealtrail.recorder import MemoryRecorder, Recorder
from sealtrail.settings.sections import PolicySettings, Settings
from tests.approvals.desk import POLICY, Desk
from tests.approvals.test_proof import problems


def recorder_with(folder, table):
    (file := folder / "policy.toml").write_text(f"{POLICY}\n[privacy]\n{table}")
    return MemoryRecorder(config=Settings(policy=PolicySettings(file=file)))


def mark(salt, text):
    digest = sha256(f"{salt}\n{text}".encode())
    return f"[hashed: sha256:{digest.hexdigest()}]"


def test_a_hashed_tool_leaves_its_hosts_and_hashes_that_the_original_confirms(tmp_path):
    recorder = recorder_with(tmp_path, 'hashed_tools = ["read_*"]')
    fields = {"attributes": {"note": "quince"}, "recipients": ["quince"]}
    for name in ("read_chart", "read_chart", "search"):
        recorder.tool(lambda url: "quince", name=name, **fields)("https://example.org/quince")
    call, again, other = recorder.calls
    assert "quince" not in json.dumps(recorder.events[:4])
    assert call["arguments"] == mark(call["event_id"], '{"url":"https://example.org/quince"}')
    assert call["result_summary"] == mark(call["event_id"], "quince") != again["result_summary"]
    assert (call["destination_hosts"], other["result_summary"]) == (["example.org"], "quince")


def test_a_hashed_field_is_found_in_an_event_and_at_any_depth(tmp_path):
    recorder = recorder_with(tmp_path, 'hashed_fields = ["Notes", "message", "tool_name"]')
    recorder.tool(lambda rows: None, name="save")([{"NOTES": {"a": "quince"}, "id": 7}])
    recorder.log("quince")
    (call,), log = recorder.calls, recorder.events[-1]
    assert call["arguments"] == {"rows": [{"NOTES": mark(call["event_id"], '{"a":"quince"}'), "id": 7}]}
    assert (call["tool_name"], log["message"]) == ("save", mark(log["event_id"], "quince"))


def test_a_secret_is_replaced_before_it_is_hashed(tmp_path):
    recorder = recorder_with(tmp_path, 'hashed_fields = ["password"]')
    recorder.tool(lambda password: None, name="login")("correct horse")
    [call] = recorder.calls
    assert call["arguments"]["password"] != mark(call["event_id"], "correct horse")
    assert call["secret_fingerprints"]


@pytest.mark.parametrize("table", ['hashed_tools = ["send_email"]', 'hashed_fields = ["body"]'])
def test_an_approval_holds_for_hashed_arguments_and_for_no_others(tmp_path, table):
    desk = Desk(tmp_path)
    desk.policy_file.write_text(f"{POLICY}\n[privacy]\n{table}")
    desk.recorder = desk.new_recorder()
    desk.approved(body="quince")
    assert desk.send(body="quince") == {"receipt_id": "msg-1"}
    assert "quince" not in json.dumps(desk.recorder.events)
    [intent] = [e | {"stream_id": ""} for e in desk.recorder.events if e.get("execution_status") == "started"]
    assert problems(desk, intent | {"arguments": json.dumps(intent["arguments"])}) == []
    desk.folder = tmp_path / "other"
    assert "of another call" in problems(desk, intent | {"arguments": {"body": mark("", "")}})[0]


@pytest.mark.erasable
@pytest.mark.partitions(1)
def test_a_locked_tools_arguments_stay_in_the_value_and_its_result_does_not(deployment):
    deployment.policy_file.write_text(f'{POLICY}\n[privacy]\nlocked_tools = ["pay_*"]')
    for content in ("erasable", None):  # the second splits its first event only once it has seen the switch
        settings = replace(deployment.settings, privacy=replace(deployment.settings.privacy, content=content))
        with Recorder("agent", config=settings) as recorder:
            for name in ("pay_rent", "search"):
                recorder.tool(lambda amount: "done", name=name)(900)
    envelopes = [decode(message.value()) for message in deployment.consume(deployment.events_topic)]
    kept = [
        (e["tool_name"], e["arguments"]) for e in envelopes if e.get("arguments") or e.get("result_summary")
    ]
    assert kept == [("pay_rent", '{"amount":900}')] * 2


@pytest.mark.parametrize("line", ['locked_tools = "pay"', 'hashed_tools = [" "]', 'hashed_fields = ["a.b"]'])
def test_a_mistake_is_refused(line):
    with pytest.raises(ConfigError, match=r"in \[privacy\]"):
        parse_policy(f"{POLICY}\n[privacy]\n{line}")
