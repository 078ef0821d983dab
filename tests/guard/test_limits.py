import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sealtrail.guard import local_state
from sealtrail.guard.local_state import UsedApprovals
from sealtrail.settings.sections import GuardSettings, Settings

FORKS = """
import os, sys
from sealtrail.recorder import MemoryRecorder
for _ in range(2):
    os.fork()
recorder = MemoryRecorder("coder-01", config=sys.argv[1])
tool = recorder.tool(lambda: "ran", name="fetch", session_id="s1")
os.write(1, b"x" * [tool() for _ in range(10)].count("ran"))
assert "sqlalchemy" not in sys.modules
"""


def runs(recorder, session_id="s1", **fields):
    return recorder.tool(lambda: "ran", name="fetch", session_id=session_id, **fields)() == "ran"


def test_steps_are_counted_for_each_session(guarded):
    recorder = guarded("max_steps = 2")
    assert [runs(recorder, session) for session in "aaab"] == [True, True, False, True]
    assert [runs(recorder, None) for _ in range(3)] == [True, True, False]
    assert "limit of 2 steps" in recorder.calls[2]["rejection_reason"]


def test_tokens_count_even_if_their_events_are_left_out(guarded):
    recorder = guarded("max_tokens = 100", min_severity="error")
    with recorder.session("s1"):
        recorder.model_call("m", tokens_in=60, tokens_out=39)
        assert runs(recorder)
        recorder.model_call("m", tokens_in=-50, tokens_out=1)
        assert not runs(recorder)


def test_models_and_tools_add_up_to_the_cost(guarded):
    recorder = guarded("max_cost_usd = 0.8")
    recorder.model_call("m", cost_usd=0.7, session_id="s1")
    assert [runs(recorder, cost_usd=0.1) for _ in range(2)] == [True, False]


def test_time(guarded, monkeypatch):
    recorder = guarded("max_seconds = 600")
    assert runs(recorder)
    later = time.time() + 600
    monkeypatch.setattr(local_state.time, "time", lambda: later)
    assert (runs(recorder), runs(recorder, "s2")) == (False, True)


def test_processes_share_a_limit_and_load_little(guarded, tmp_path):
    guarded("max_steps = 25")
    settings = '[policy]\nfile = "policy.toml"\n[guard]\nenabled = true\nstate_dir = "state"'
    (config := tmp_path / "s.toml").write_text(settings)
    result = subprocess.run([sys.executable, "-c", FORKS, config], capture_output=True)
    assert (len(result.stdout), result.stderr) == (25, b"")


@pytest.mark.parametrize(("tokens", "goes_on"), [(99, True), (100, False)])
def test_nothing_runs_or_is_forgotten_while_the_totals_cannot_be_kept(guarded, tmp_path, tokens, goes_on):
    (state := tmp_path / "state").write_text("not a folder")
    recorder = guarded("max_tokens = 100", config=Settings(guard=GuardSettings(state_dir=state)))
    recorder.model_call("m", tokens_in=tokens, session_id="s1")
    assert not runs(recorder)
    state.unlink()
    assert runs(recorder) == goes_on


def test_the_first_state_folder_still_counts(guarded, tmp_path, monkeypatch):
    samples = Path(__file__).parents[1] / "samples"
    state = shutil.copytree(samples / "guard", tmp_path / "state", copy_function=shutil.copy)
    uses = UsedApprovals(state)
    assert (uses.begin("intent-2", "request-1", "f" * 64), uses.end("intent-1")) == (False, "request-1")
    monkeypatch.setattr(local_state.time, "time", lambda: 1_800_000_000.0)  # when its session took two steps
    recorder = guarded("max_steps = 3", config=Settings(guard=GuardSettings(state_dir=state)))
    assert [runs(recorder), runs(recorder)] == [True, False]
