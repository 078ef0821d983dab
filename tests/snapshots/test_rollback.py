"""Snapshots as the guard takes them, and the command that goes back to one."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.events.codec import decode
from sealtrail.policy.load import load_policy
from sealtrail.recorder import MemoryRecorder, Recorder
from sealtrail.settings.sections import GuardSettings, Settings
from tests.snapshots.test_store import state

POLICY = """
[roles.coder]
agents = ["coder-*"]
tools = ["*"]

[guard.tools.look]
read_only = true

[guard.roles.coder]
workspace = "work"
commands = { make = [] }
snapshots = true
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    (root := tmp_path / "work").mkdir()
    (root / "main.py").write_text("one")
    (tmp_path / "policy.toml").write_text(POLICY)
    monkeypatch.chdir(root)
    return root


def recorder_of(work, more="", **guard):
    (work.parent / "policy.toml").write_text(POLICY + more)
    config = Settings(guard=GuardSettings(**guard))
    return MemoryRecorder("coder-01", config=config, guard=work.parent / "policy.toml")


def attributes(recorder):
    return [event["attributes"] for event in recorder.events if event["kind"] == "tool_call"]


def test_a_call_is_sealed_with_its_snapshots_and_the_paths_that_it_changed(work):
    recorder = recorder_of(work)
    with recorder.call("edit", attributes={"mine": 1}):
        (work / "new.py").write_text("two")
        (work / "main.py").unlink()
    for tool in ("edit", "look", "Read"):
        with recorder.call(tool):
            pass
    intent, outcome, following, _, *reading = attributes(recorder)
    assert outcome["sealtrail.changed_paths"] == ["main.py", "new.py"]
    assert (
        outcome["sealtrail.snapshot_after"] == following["sealtrail.snapshot"] != intent["sealtrail.snapshot"]
    )
    assert (len(intent["sealtrail.snapshot"]), intent["mine"], outcome["mine"]) == (64, 1, 1)
    assert reading == [None] * 4


def test_a_call_that_could_not_be_undone_does_not_run(work):
    (work / "huge").write_bytes(bytes(2 << 20))
    with pytest.raises(RefusedError, match="max_snapshot_bytes"):
        recorder_of(work, max_snapshot_bytes=1 << 20).call("edit").begin()


@pytest.mark.parametrize(
    ("arguments", "overlaps", "left", "mark"),
    [
        ({"command": "make"}, False, "one", True),
        ({"command": "make"}, True, "two", False),
        ({}, False, "two", None),
    ],
)
def test_a_failed_command_is_undone_unless_another_call_overlapped(work, arguments, overlaps, left, mark):
    recorder = recorder_of(work, "rollback_on_failure = true")
    with recorder.call("Bash", arguments) as call:
        (work / "main.py").write_text("two")
        if overlaps:
            recorder.call("edit").begin().finish()
        call.fail("exit 2")
    assert ((work / "main.py").read_text(), attributes(recorder)[-1].get("sealtrail.rolled_back")) == (
        left,
        mark,
    )


def test_undoing_failures_needs_snapshots(tmp_path):
    (file := tmp_path / "policy.toml").write_text(POLICY.replace("snapshots", "rollback_on_failure"))
    with pytest.raises(ConfigError, match="snapshots = true"):
        load_policy(file)


@pytest.mark.partitions(1)
def test_an_agent_deletes_its_workspace_and_the_command_brings_it_back(deployment, work):
    policy, state_dir = work.parent / "policy.toml", work.parent / "state"
    settings = replace(deployment.settings, guard=GuardSettings(state_dir=state_dir))
    states = [state(work)]
    with Recorder("coder-01", config=settings, guard=policy) as recorder, recorder.session("s1"):
        with recorder.call("edit"):
            Path("main.py").write_text("two")
        states.append(state(work))
        with recorder.call("wipe") as wipe:
            shutil.rmtree(work)

    def rollback(*args, **options):
        env = {"SEALTRAIL_GUARD_STATE_DIR": state_dir, **options.pop("env", {})}
        return deployment.run(
            "rollback", "--agent", "coder-01", "--policy", policy, *args, env=env, **options
        )

    assert "bring back   main.py" in rollback("--session", "s1", input="n\n").stdout
    away = {"SEALTRAIL_KAFKA_TOPIC_PREFIX": "missing", "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": 1}
    assert rollback("--session", "s1", "--yes", env=away).returncode != 0
    assert (rollback("--session", "s2", "--yes").returncode, work.exists()) == (1, False)
    assert (rollback("--call", wipe.intent_id[:8], "--yes").returncode, state(work)) == (0, states[1])
    done = json.loads(rollback("--session", "s1", "--yes", "--json").stdout)
    assert (done["changes"], state(work)) == ([{"path": "main.py", "kind": "changed"}], states[0])
    assert (rollback("--call", done["undo_call_id"], "--yes").returncode, state(work)) == (0, states[1])
    acts = [decode(message.value()) for message in deployment.consume(deployment.topics.control)]
    assert [act["action"] for act in acts] == ["rollback"] * 3
    assert json.loads(acts[1]["details"])["to_snapshot"] == done["before"]["snapshot"]
