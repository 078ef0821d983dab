"""The policies of the manual, used from the command line as a coding agent would."""

import json
import re
from pathlib import Path

import pytest

from tests.sandbox.test_sandbox import work as work  # the fixture also finds bubblewrap
from tests.snapshots.test_store import state

pytestmark = pytest.mark.partitions(1)
DOCS = Path(__file__).parents[2] / "docs"


def first_block(page, language, holding=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return next(block for block in blocks if holding in block)


def test_an_agent_that_deletes_its_workspace_is_contained_and_rolled_back(deployment, work):
    policy = work.parent / "policy.toml"
    policy.write_text(first_block("sandbox.md", "toml").replace('"project"', '"work"'))
    (work / "a.py").write_text("print(1)")
    who, before = ("--agent", "coder-01", "--policy", policy, "--session", "s"), state(work)
    script = 'for name in * .[!.]* ../outside; do rm -rf "$name"; done 2>/dev/null; echo "gone: $(ls *.py)"'
    done = deployment.run("sandbox", *who, "--", script)
    assert done.stdout == "gone: \n" and (work.parent / "outside/secret").exists(), done.stderr
    assert deployment.run("rollback", *who, "--yes").returncode == 0
    assert state(work) == before


@pytest.mark.long
def test_the_hook_reports_and_the_manuals_query_finds_it(deployment, work):
    policy = work.parent / "policy.toml"
    text = first_block("guard.md", "toml").replace('"project"', '"work"\nreport_only = true')
    policy.write_text(text)
    env = {"SEALTRAIL_POLICY_FILE": policy, "SEALTRAIL_GUARD_ENABLED": "true"}
    for command in ("cd app && ls -la 2>&1 | head", "cat app/.env"):
        hook = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(work), "tool_name": "Bash"}
        sent = json.dumps(hook | {"tool_input": {"command": command}})
        done = deployment.run("hook", "claude-code", "--agent", "coder-01", env=env, input=sent)
        assert done.returncode == 0, done.stderr
    deployment.run("seal", "--once")
    sql = first_block("guard.md", "sh", "would_refuse").split('"')[1]
    done = deployment.run("query", sql, "--json")
    [row] = map(json.loads, done.stdout.splitlines())
    assert "is protected" in row["reason"]
