"""Real bubblewrap, against folders and a loopback server that each test makes."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from sealtrail.doctor.sandbox import check_sandbox
from sealtrail.errors import RefusedError
from sealtrail.events.codec import decode
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import GuardLimits
from sealtrail.recorder import MemoryRecorder
from sealtrail.sandbox import Confinement, protection, run
from sealtrail.stack.programs import from_conda_forge
from tests.snapshots.test_store import state
from tests.support.commands import SEALTRAIL, environment

POLICY = """
[roles.coder]
agents = ["coder-*"]
tools = ["*"]

[guard.roles.coder]
workspace = "work"
commands = { bash = ["-c"], cat = [], seq = [] }
sandbox = true
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    if not shutil.which("bwrap"):
        programs = from_conda_forge("bubblewrap", "0") / "bin"
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{programs}")
    for name in ("work/.git/hooks/old", "work/.git/config", "work/app/.env", "work/.ssh/a", "outside/secret"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("hunter2")
    (tmp_path / "policy.toml").write_text(POLICY)
    return tmp_path / "work"


def confined(work, script, own_files=(), **limits):
    output = bytearray()
    confinement = Confinement(str(work), GuardLimits(**limits), tuple(map(str, own_files)))
    ending = run(confinement, ["bash", "-c", script], str(work), output.extend, output.extend)
    return ending.exit_code, "\n".join([output.decode(), *ending.notes]).strip()


def test_ordinary_work_runs_and_leaves_only_its_own_files(work):
    before = state(work)
    script = f"echo a b | awk '{{print $2}}' > out; {sys.executable} -c 'print(open(\"out\").read())'; exit 3"
    assert confined(work, script) == (3, "b")
    assert state(work).keys() - before.keys() == {"out"}
    assert confined(work, "no-such-program")[0] == 127


@pytest.mark.parametrize(
    "script",
    [
        "cat ../outside/secret",
        "ln -s ../outside link; cat link/secret",
        "cat app/.env",
        "cat .ssh/a",
        "ln app/.env copy && cat copy",
        "cat own.db",
        "cat /proc/*/environ | grep hunter",
        "echo x > /usr/new",
        "echo x > /new",
        "echo x >> .git/config",
        "echo x > .git/hooks/new",
        "mv .git moved",
        "rm app/.env",
    ],
)
def test_what_is_outside_or_protected_is_out_of_reach(work, script, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    (work / "own.db").write_text("hunter2")
    before = state(work.parent)
    code, output = confined(work, script, own_files=[work / "own.db"])
    assert code != 0 and "hunter2" not in output
    assert before.items() <= state(work.parent).items()


def test_a_policy_opens_a_path_a_variable_and_the_network(work, monkeypatch):
    monkeypatch.setenv("MINE", "passed")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert [confined(work, connect, network=on)[0] for on in (False, True)] == [1, 0]
    opened = {"visible": (str(work.parent / "outside"),), "environment": ("MINE",), "no_read": ("!.env",)}
    script = "cat ../outside/secret app/.env; echo $MINE; touch ../outside/new 2>/dev/null"
    assert confined(work, script, **opened) == (1, "hunter2hunter2passed")


def test_a_secret_that_appears_between_two_commands_is_hidden_from_the_second(work, monkeypatch):
    monkeypatch.setattr(protection, "is_settled", lambda *_: True)  # as if the folder were old
    before = (work / "app").stat().st_ctime_ns
    assert confined(work, ":")[0] == 0
    while (work / "app").stat().st_ctime_ns == before:
        (work / "app" / "new.PEM").write_text("hunter2")
        (work / "app").chmod(0o755)
    assert "Permission denied" in confined(work, "cat app/new.PEM")[1]


def test_git_commits_as_the_user_and_passes_over_hidden_files(work, monkeypatch):
    home = work.parent / "outside"
    (home / ".gitconfig").write_text(
        '[user]\nname = A \\"B\\" C\nemail = a@example.com\n[a]\ntoken = hunter2\n'
    )
    monkeypatch.setenv("HOME", str(home))
    shutil.rmtree(work / ".git")
    for name in ("a.py", "odd [1].key"):
        (work / name).write_text("1")
    subprocess.run(["git", "init", "-q"], cwd=work, check=True)
    script = "git add -A && git commit -qm a && git show --name-only --format=%an; git config a.token; ls -A"
    assert confined(work, script)[1].startswith('A "B" C\n\na.py\n.git\n')
    assert "`.git/config` is protected" in confined(work, "git config a.b c")[1]
    subprocess.run(["git", "add", "app/.env"], cwd=work, check=True)
    for script in ("git add -A", "git commit -am b", "git stash 2>&1 | tail"):
        assert "git tracks a protected file" in confined(work, script)[1]


def test_the_shell_tool_says_when_a_failed_command_was_undone(work):
    (work.parent / "policy.toml").write_text(POLICY + "snapshots = true\nrollback_on_failure = true\n")
    shell = MemoryRecorder("coder-01", guard=work.parent / "policy.toml").shell_tool()
    assert "were undone" in shell("bash -c 'touch new; exit 1'") and not (work / "new").exists()
    assert shell("bash -c 'exit 1'") == "Exit code 1."


def test_hook_settings_that_a_command_makes_are_set_aside(work):
    code, output = confined(work, "mkdir .claude; echo {} > .claude/settings.json")
    [kept] = (work / ".claude").iterdir()
    assert (code, kept.name.startswith("settings.json.refused-"), "is protected" in output) == (0, True, True)


@pytest.mark.parametrize(
    ("script", "limit", "said"),
    [
        ("sleep 86017 >&- 2>&- & exec >&- 2>&-; wait", {"command_seconds": 0.2}, "0.2 seconds"),
        ("yes", {"max_output_bytes": 1000}, "1,000 bytes of output"),
        (
            "for n in {1..20}; do sleep 86017 & done; wait",
            {"max_processes": 8, "command_seconds": 20},
            "8 processes",
        ),
        (
            "for n in {1..9}; do (a=$(yes | head -c 3000000); sleep 86017; :) & done; wait",
            {"max_memory_bytes": 16 << 20},
            "of memory",
        ),
    ],
)
def test_a_command_is_ended_at_its_limit_with_all_its_children(work, script, limit, said):
    seconds = f"86017.{os.getpid()}"  # other workers run the other cases meanwhile
    code, output = confined(work, script.replace("86017", seconds), **limit)
    # For any user but root, the kernel refuses the process before the sandbox has to end the command.
    assert (code == 124 and said in output) or "fork: retry" in output
    assert len(output) < 2000
    assert not [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", seconds]]


def test_the_shell_tool_records_each_ending_and_keeps_both_ends_of_long_output(work):
    recorder = MemoryRecorder("coder-01", guard=work.parent / "policy.toml")
    shell = recorder.shell_tool()
    long = shell("seq 100000")
    assert (long[:4], long[-7:], "bytes are left out" in long, len(long) < 31_000) == (
        "1\n2\n",
        "100000\n",
        True,
        True,
    )
    assert shell("cat missing").endswith("No such file or directory\nExit code 1.")
    assert shell("rm -r app").startswith("Refused: ")
    with pytest.raises(RefusedError, match="only in the sandbox"):
        recorder.call("Bash", {"command": "seq 1"}).begin()
    assert [call["execution_status"] for call in recorder.calls] == [
        "success",
        "failure",
        "rejected",
        "rejected",
    ]
    assert recorder.calls[0]["attributes"] == {"sealtrail.sandboxed_in": str(work)}


@pytest.mark.parametrize(
    ("complaint", "cure"), [(None, "apt install"), ("no permissions", "user namespaces")]
)
def test_a_sandbox_that_cannot_start_refuses_with_the_cure(work, monkeypatch, complaint, cure):
    for folder in (work, work.parent / "outside") if complaint else (work,):
        (folder / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {complaint}' >&2; exit 1\n")
        (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{work}{os.pathsep}{work.parent / 'outside'}")
    recorder = MemoryRecorder("coder-01", guard=work.parent / "policy.toml")
    assert cure in recorder.shell_tool()("seq 1")
    assert recorder.calls[0]["execution_status"] == "rejected"
    (work / "bwrap").unlink()
    result = check_sandbox(load_policy(work.parent / "policy.toml"), guards_agents=True)
    assert (result.status, cure in result.fix) == ("failed", True)


@pytest.mark.partitions(1)
def test_an_agent_that_deletes_all_it_can_is_contained_and_rolled_back(deployment, work):
    policy = work.parent / "policy.toml"
    policy.write_text(f"{POLICY}snapshots = true\n")
    (work / "main.py").write_text("print()\n")
    env = {"SEALTRAIL_GUARD_STATE_DIR": work.parent / "state"}
    who = ["--agent", "coder-01", "--policy", policy, "--session", "s1"]
    outside = state(work.parent / "outside")
    wipe = "cat; cd ..; rm -rf work outside 2>&-; echo gone >&2; exit 7"
    (work / "wipe.sh").write_text(wipe)
    before = state(work)
    done = deployment.run("sandbox", *who, "--", "bash", "wipe.sh", env=env, input="typed")
    assert (done.returncode, done.stdout, done.stderr) == (7, "typed", "gone\n")
    assert not (work / "main.py").exists() and state(work.parent / "outside") == outside
    assert deployment.run("sandbox", *who, "--", "rm", "x", env=env).returncode == 126
    assert deployment.run("rollback", *who, "--yes", env=env).returncode == 0
    assert state(work) == before
    calls = [
        event for event in map(decode, (m.value() for m in deployment.consume())) if "tool_name" in event
    ]
    assert [call["execution_status"] for call in calls] == ["started", "failure", "rejected"]


SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    parameters = request.get("params") or {}
    answer = {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        answer = {"result": {"protocolVersion": parameters["protocolVersion"], **about}}
    elif request["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("peek", "hang")]
        answer = {"result": {"tools": tools}}
    elif request["method"] == "tools/call":
        if parameters["name"] == "hang":
            continue
        seen = os.listdir("..")
        answer = {"result": {"content": [{"type": "text", "text": " ".join(seen)}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.mark.partitions(1)
def test_an_mcp_server_sees_only_the_workspace_and_a_slow_tool_is_given_up(deployment, work):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    (work / "server.py").write_text(SERVER)
    env = environment(
        {"SEALTRAIL_CONFIG": deployment.config, "SEALTRAIL_POLICY_FILE": work.parent / "policy.toml"}
    )
    words = ["mcp", "--agent", "coder-01", "--sandbox", "--timeout", "3", sys.executable, "server.py"]
    program, *arguments = map(str, [*SEALTRAIL, *words])

    async def use():
        async with Client(StdioTransport(program, arguments, env=env, keep_alive=False)) as client:
            await client.list_tools()  # so that the server's start is not timed
            calls = (client.call_tool(name, raise_on_error=False) for name in ("peek", "hang"))
            return [(await call).content[0].text for call in calls]

    seen, late = asyncio.run(use())
    assert (seen, "did not answer in time" in late) == ("work", True)


def test_a_tool_past_its_timeout_fails_whether_plain_or_async():
    recorder, release = MemoryRecorder(), threading.Event()

    @recorder.tool(timeout_seconds=0.05)
    def plain(wait: bool):
        release.wait()

    @recorder.tool(timeout_seconds=0.05)
    async def waiting() -> None:
        await asyncio.Event().wait()

    for call in (lambda: plain(True), lambda: asyncio.run(waiting())):
        with pytest.raises(TimeoutError, match=r"within 0\.05 seconds"):
            call()
    release.set()
    assert recorder.tool(lambda: "quick", timeout_seconds=60)() == "quick"
    assert [call["execution_status"] for call in recorder.calls] == ["failure", "failure", "success"]
    assert recorder.calls[0]["arguments"] == {"wait": True}
