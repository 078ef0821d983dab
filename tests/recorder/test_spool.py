import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from sealtrail.cli.spool import command
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.events.codec import decode
from sealtrail.recorder import Recorder
from sealtrail.writer.spool.files import FolderLock, parse_line, used_bytes
from tests.recorder.agents import run_agent
from tests.support.recording import assert_whole_streams, events_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.partitions(1)
SAMPLE = Path(__file__).parents[1] / "samples" / "spool-v1" / "00000000.spool"  # ten signed intents


@pytest.fixture
def root(deployment, monkeypatch, tmp_path):
    monkeypatch.setenv("SEALTRAIL_RECORDER_SPOOL_DIR", str(tmp_path / "spool"))
    monkeypatch.setenv("SEALTRAIL_RECORDER_MODE", "Spool")
    return tmp_path / "spool" / deployment.topics.events


def leave(root, content):
    (folder := root / "1-0123abcd").mkdir(parents=True)
    (folder / SAMPLE.name).write_bytes(content)
    return folder


def send(deployment):
    return CliRunner().invoke(command, ["send", "--config", str(deployment.config)])


def test_intents_of_forked_agents_survive_kill_9_and_the_next_recorder_sends_them(deployment, root, outage):
    code = """
        web_search("parent")
        workers = []
        for number in range(4):
            if (child := os.fork()) == 0:
                recorder.tool(os.kill)(os.getpid(), signal.SIGKILL)
            workers.append(child)
        for child in workers:
            os.waitpid(child, 0)
        recorder.tool(os.kill)(os.getpid(), signal.SIGKILL)
    """
    agent = run_agent(deployment, code, SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS=outage.address)
    assert agent.returncode == -signal.SIGKILL
    assert deployment.consume() == []

    with Recorder("next", config=deployment.config, mode="block"):
        wait_until(lambda: not os.listdir(root))
    kills = [event for event in events_in(deployment) if event["tool_name"] == "kill"]
    assert len(kills) == len({event["stream_id"] for event in kills}) == 5
    assert len(events_in(deployment)) == 7


def test_a_full_spool_refuses_until_kafka_is_back(deployment, root, outage):
    settings = outage.settings(spool_dir=root.parent, mode="spool", max_spool_bytes=64 * 1024)
    ran = []
    with Recorder("agent-1", config=settings) as one, Recorder("agent-2", config=settings) as two:
        with pytest.raises(UnavailableError, match=r"did not run.*full"):
            one.call("huge", {"text": "x " * 50_000}).begin()
        with pytest.raises(UnavailableError, match=r"did not run.*full"):
            for number in range(1000):
                (one, two)[number % 2].tool(ran.append)(number)
        assert 48 * 1024 < used_bytes(root) <= 66 * 1024
        outage.end()
        wait_until(lambda: used_bytes(root) == 0)
        one.tool(ran.append)("after")
    calls = events_in(deployment, "tool_call")
    assert len({event["event_id"] for event in calls}) == 2 * len(ran)
    assert os.listdir(root) == []


def test_no_tool_runs_unless_its_intent_is_synced(deployment, root, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    ran = []
    with Recorder("agent-1", config=deployment.config) as recorder:
        tool = recorder.tool(ran.append)
        tool("before")
        recorder.flush()
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match=r"did not run.*No space"):
            patch.setattr(os, "fsync", disk_full)
            tool("unsynced")
        tool("after")
    assert ran == ["before", "after"]
    assert len(events_in(deployment, "tool_call")) == 4


def test_a_busy_spool_arrives_once_and_in_order(deployment, root, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_RECORDER_MAX_SPOOL_BYTES", str(1 << 20))  # so that it takes several files
    with Recorder("agent-1", config=deployment.config) as recorder:
        for number in range(1500):
            recorder.log(f"line {number}")
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [1501]


def test_a_torn_tail_is_counted_and_recorded(deployment, root):
    leave(root, SAMPLE.read_bytes()[:-40])
    Recorder("next", config=deployment.config).close()
    *intents, damage = events_in(deployment)
    assert [event["stream_seq"] for event in intents] == list(range(9))
    assert (damage["error_type"], json.loads(damage["attributes"])["damaged_records"]) == ("spool_damaged", 1)
    assert os.listdir(root) == []


def test_damage_costs_one_line_and_what_is_sent_again_is_identical(deployment, root, tmp_path):
    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    lines[4] = lines[4][:60] + lines[4][60:80].swapcase() + lines[4][80:]
    folder = leave(root, b"".join(lines))
    shutil.copytree(folder, tmp_path / "copy")
    first = send(deployment)
    assert (first.exit_code, first.stdout.startswith("Sent 10 events")) == (1, True)
    shutil.copytree(tmp_path / "copy", folder)  # as if the sender had died before it noted its progress
    send(deployment)

    sent = [(message.key(), message.value(), message.headers()) for message in deployment.consume()]
    assert sent[:10] == sent[10:]
    assert sent[0][:2] == parse_line(lines[1])[:2] and sent[0][2][0][0] == "sealtrail-signature"
    assert [decode(value)["stream_seq"] for _, value, _ in sent[:9]] == [0, 1, 2, 4, 5, 6, 7, 8, 9]


def test_the_command_leaves_what_is_held_newer_or_unacknowledged(deployment, root, outage, monkeypatch):
    file = leave(root, SAMPLE.read_bytes()) / SAMPLE.name
    claim = FolderLock.take(file.parent)
    assert "running agents that hold them: 1" in send(deployment).stderr
    claim.release()

    with monkeypatch.context() as patch:
        patch.setenv("SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS", outage.address)
        patch.setenv("SEALTRAIL_KAFKA_TIMEOUT_SECONDS", "1")
        assert isinstance(send(deployment).exception, UnavailableError)

    file.write_bytes(newer := file.read_bytes().replace(b"spool 1\n", b"spool 3\n"))
    refused = send(deployment)
    assert (refused.exit_code, "newer sealtrail" in refused.stderr) == (1, True)
    assert (file.read_bytes(), deployment.consume()) == (newer, [])


def test_a_child_does_not_keep_its_parents_claim(deployment, tmp_path):
    code = f"""
        from pathlib import Path
        from sealtrail.writer.spool.files import FolderLock
        claim = FolderLock.create(Path({str(tmp_path / "root")!r}))
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED)
        claim.unlock()
        print(FolderLock.take(claim.path) is not None)
        os.kill(child, signal.SIGKILL)
    """
    assert run_agent(deployment, code).stdout == "True\n"


def test_an_unusable_folder_is_named_at_once(deployment, root):
    root.parent.write_text("a file")
    with pytest.raises(ConfigError, match=r"recorder\.spool_dir"):
        Recorder("agent-1", config=deployment.config)
