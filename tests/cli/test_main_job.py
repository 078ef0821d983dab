"""From agents to a verified archive, through the commands that users type."""

import json
import re
import signal
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from sealtrail.archive.s3 import S3Store
from sealtrail.stack.demo import download
from tests.support.commands import environment, run_cli
from tests.support.deployment import Deployment
from tests.support.sealing import seal_once

README = Path(__file__).parents[2] / "README.md"


def rows(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_agent(deployment, source):
    env = environment({"SEALTRAIL_CONFIG": deployment.config})
    return subprocess.run([sys.executable, "-c", source], env=env, timeout=120).returncode


@pytest.mark.server
@pytest.mark.slow
def test_the_demo_tells_the_whole_story_and_leaves_nothing_behind(tmp_path):
    told = run_cli(
        "demo", env={"TMPDIR": tmp_path, "SEALTRAIL_ARCHIVE_BUCKET": "not-for-the-demo"}, timeout=230
    )
    assert told.returncode == 0, told.stderr
    for words in (
        "allowlist:",
        "credentials:",
        "rejections:",
        "intact:",
        "refused:",
        "tampered:",
        "is fixed: it existed by",
        "anchored-late:",
        "written-late:",
        '"content": "excised"',
    ):
        assert words in told.stdout
    assert told.stdout.count("intact:") == 3
    [changed] = re.findall(r"changed the record at offset (\d+)", told.stdout)
    assert f"at offset {changed}, does not match" in told.stdout
    assert list(tmp_path.glob("sealtrail-demo-*")) == []
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    assert [words for words in commands if str(tmp_path) in " ".join(words)] == []


@pytest.fixture(scope="module")
def real_calls(stack, shared_data, tmp_path_factory):
    """The rows of a real log, and a deployment that has imported them. The import takes seconds."""
    log = shared_data / "tool-calls.jsonl"
    with closing(Deployment(stack, tmp_path_factory.mktemp("real"), partitions=4)) as imported:
        assert imported.run("ingest", log).returncode == 0
        yield [json.loads(line) for line in log.read_bytes().splitlines()], imported


def test_real_calls_are_sealed_once_each_and_verify_in_the_bucket_and_in_a_copy(real_calls, tmp_path):
    calls, deployment = real_calls
    assert deployment.run("seal", "--once").returncode == 0
    [report] = rows(deployment.run("verify", "--deep", "--json"))
    assert (report["verdict"], report["records"], report["notes"]) == ("intact", 6028, [])

    sealed = rows(deployment.run("cat"))
    names = ("agent_id", "session_id", "tool_call_id", "tool_name", "execution_status")
    assert Counter(tuple(map(row.get, names)) for row in sealed) == Counter(
        tuple(map(c.get, names)) for c in calls
    )
    for before, after in pairwise(sealed):
        if before["partition"] == after["partition"]:
            assert (after["offset"], after["previous_hash"]) == (before["offset"] + 1, before["record_hash"])

    download(S3Store(deployment.settings.archive), tmp_path / "copy")
    (tmp_path / "pin").write_text(deployment.run("checkpoint").stdout)
    alone = run_cli(
        "verify", "copy", "--key", deployment.public_key_file, "--pin", "pin", "--json", cwd=tmp_path
    )
    assert [(report["verdict"], report["records"]) for report in rows(alone)] == [("intact", 6028)]


@pytest.mark.parametrize("taken_away", [None, "send_money"])
@pytest.mark.long
def test_real_calls_alert_only_for_a_tool_that_is_taken_away(deployment, real_calls, taken_away):
    calls, imported = real_calls
    tools = defaultdict(set)
    for call in calls:
        tools[call["agent_role"]] |= {call["tool_name"]} - {taken_away}
    roles = (
        f'[roles.{role}]\nagents = ["*/{role}"]\ntools = {json.dumps(sorted(used))}\n'
        for role, used in tools.items()
    )
    deployment.policy_file.write_text("".join(roles))
    deployment.copy_events(imported)
    assert deployment.run("detect", "--once").returncode == 0
    findings = rows(deployment.run("alerts", "--json"))
    alerted = [r["name"] for finding in findings for r in finding["resources"] if r["type"] == "agent"]
    callers = {call["agent_id"] for call in calls if call["tool_name"] == taken_away}
    assert (sorted(alerted), len(findings)) == (sorted(callers), len(callers))


def test_the_readmes_lines_work_and_an_agent_killed_inside_a_tool_leaves_its_intent(deployment):
    lines = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    assert run_agent(deployment, lines) == 0
    fatal = lines.replace("-> str: ...", "-> str: import os; os.kill(os.getpid(), 9)").replace(
        "sess-42", "fatal"
    )
    assert run_agent(deployment, fatal) == -signal.SIGKILL
    seal_once(deployment)
    calls = [row for row in rows(deployment.run("cat")) if row["kind"] == "tool_call"]
    assert [(row["session_id"], row["execution_status"], row["arguments"]) for row in calls] == [
        ("sess-42", "started", {"query": "object lock"}),
        ("sess-42", "success", None),
        ("fatal", "started", {"query": "object lock"}),
    ]


@pytest.mark.partitions(1)
def test_a_server_that_is_down_or_a_wrong_setting_is_named_and_nothing_is_written(deployment):
    deployment.produce(b"kept")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{refusing.getsockname()[1]}"
        for command, setting, value, code, words in [
            ("seal --once", "KAFKA_BOOTSTRAP_SERVERS", closed, 4, f"Kafka at {closed}"),
            ("seal --once", "ARCHIVE_ENDPOINT_URL", f"http://{closed}", 4, f"S3 store at http://{closed}"),
            ("seal --once", "ARCHIVE_BUCKET", "no-such-bucket", 2, "archive.bucket"),
            ("seal --once", "KAFKA_TOPIC_PREFIX", "nowhere", 2, "kafka.topic_prefix"),
            ("seal", "SEALER_SIGNING_KEY_FILE", deployment.public_key_file, 2, "sealtrail keygen"),
            ("cat", "ARCHIVE_RETAIN_DAYS", "soon", 2, "archive.retain_days"),
        ]:
            patience = 2 if code == 4 else 30
            env = {f"SEALTRAIL_{setting}": value, "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": patience}
            failed = deployment.run(*command.split(), env=env)
            assert (failed.returncode, words in failed.stderr, "Traceback" in failed.stderr) == (
                code,
                True,
                False,
            ), failed.stderr
    assert "Contents" not in deployment.s3.list_objects_v2(Bucket=deployment.bucket)


def test_keygen_keeps_the_private_key_private_and_never_replaces_one(tmp_path):
    made = run_cli("keygen", cwd=tmp_path)
    assert made.stdout == (tmp_path / "sealer.pub").read_text()
    assert (tmp_path / "sealer.key").stat().st_mode & 0o777 == 0o600
    assert run_cli("keygen", cwd=tmp_path).returncode == 2
    assert made.stdout == (tmp_path / "sealer.pub").read_text()
