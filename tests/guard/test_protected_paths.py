"""Protected paths, and the mode that only reports. Nothing is opened or run."""

import pytest

from sealtrail.errors import RefusedError
from sealtrail.recorder import MemoryRecorder
from tests.approvals.desk import Desk

POLICY = """
[roles.coder]
agents = ["coder-*"]
tools = ["Read", "Write", "Bash"]
[guard.roles.coder]
workspace = "work"
commands = { rm = ["-r", "-f"], cat = [], cp = [], pytest = [] }
"""


@pytest.fixture
def recorder(tmp_path, workspace):
    def make(more=""):
        (tmp_path / "policy.toml").write_text(POLICY + more)
        return MemoryRecorder("coder-01", guard=tmp_path / "policy.toml")

    return make


def refusal(recorder, tool, value):
    try:
        recorder.call(tool, {"command" if tool == "Bash" else "file_path": value}).begin()
    except RefusedError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    "path", [".env", "src/.env.local", ".ENV", "a/../.ssh/config", "id_rsa", "x/tls.key"]
)
def test_secrets_are_neither_read_nor_written(recorder, path):
    for tool, value in (("Read", path), ("Write", path), ("Bash", f"cat {path}")):
        assert "protected" in refusal(recorder(), tool, value)


@pytest.mark.parametrize(
    "path", [".git", ".git/hooks/pre-commit", ".git/HEAD", ".claude/settings.json", ".claude"]
)
def test_hooks_and_settings_are_read_and_not_written(recorder, path):
    assert not refusal(recorder(), "Read", path) and not refusal(recorder(), "Bash", f"cat {path}")
    for tool, value in (("Write", path), ("Bash", f"rm -rf {path}"), ("Bash", f"cp a {path}")):
        assert "protected" in refusal(recorder(), tool, value)


def test_their_neighbours_are_free(recorder):
    for path in (".env.example", ".gitignore", ".github/a.yml", ".claude/notes.md", "keys.py", "."):
        assert not refusal(recorder(), "Write", path)


def test_a_link_is_protected_by_its_name_and_by_its_target(recorder, workspace):
    (workspace / "plain").symlink_to(".env")
    (workspace / "src/.env").symlink_to("values")
    assert "protected" in refusal(recorder(), "Read", "plain")
    assert "protected" in refusal(recorder(), "Read", "src/.env")


def test_a_policy_adds_paths_and_makes_exceptions(recorder):
    guarded = recorder(
        'no_read = ["!.env", "*.sqlite"]\nno_write = ["/tests", "/docs/legal", "/NOTICE", "!.git"]'
    )
    for tool, value in (
        ("Read", ".env"),
        ("Write", "src/tests/a"),
        ("Bash", "pytest tests"),
        ("Write", ".git/a"),
    ):
        assert not refusal(guarded, tool, value)
    for tool, value in (
        ("Read", "a.sqlite"),
        ("Write", "tests/a"),
        ("Bash", "rm -r docs"),
        ("Bash", "cp a/NOTICE ."),
    ):
        assert "protected" in refusal(guarded, tool, value)


def test_report_only_runs_the_call_and_records_why_it_would_not(recorder, caplog):
    guarded = recorder("report_only = true\nmax_steps = 4")
    calls = [("Read", "a"), ("Read", ".env"), ("Bash", "curl x"), ("Edit", "a"), ("Read", "a")]
    assert [refusal(guarded, *call) for call in calls] == [""] * 5
    intents = [event for event in guarded.events if event["kind"] == "tool_call"]
    assert {event["execution_status"] for event in intents} == {"started"}
    reasons = ["protected", "not allowed", "may not use this tool", "steps"]
    assert "would_refuse" not in str(intents[0]["attributes"])
    for event, reason in zip(intents[1:], reasons, strict=True):
        assert reason in event["attributes"]["sealtrail.would_refuse"] and event["severity"] == "warning"
    assert caplog.text.count("would have refused") == 4


def test_report_only_still_waits_for_an_approval(tmp_path):
    desk = Desk(tmp_path)
    desk.policy_file.write_text(
        desk.policy_file.read_text().replace("workspace =", "report_only = true\nworkspace =")
    )
    assert "report_only" in desk.policy_file.read_text()
    assert "awaits a reviewer" in desk.send() and not desk.sent
