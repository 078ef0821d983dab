"""Many recorders in one process."""

import os
import signal
import threading

import pytest
from msgspec.structs import replace

from sealtrail.recorder import Recorder
from sealtrail.settings.sections import PolicySettings
from sealtrail.writer.background import BackgroundThread, JobQueue
from sealtrail.writer.spool.files import folders_in
from tests.recorder.agents import run_agent
from tests.support.recording import assert_whole_streams, events_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.partitions(1)
POLICY = '[roles.all]\nagents = ["*"]\ntools = ["len"]\n'
COUNTING = """
    import gc, os, resource, threading, time
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    gc.disable()
    held = lambda: (threading.active_count(), len(os.listdir("/dev/fd")))
    at_first = held()
"""


@pytest.fixture(autouse=True)
def spool(monkeypatch, tmp_path):
    monkeypatch.setenv("SEALTRAIL_RECORDER_SPOOL_DIR", str(tmp_path / "spool"))
    return tmp_path / "spool"


@pytest.mark.parametrize("mode", ["block", "spool", "observe"])
@pytest.mark.long
def test_recorders_outnumber_the_open_files_and_dropping_them_frees_all(deployment, mode):
    (deployment.folder / "all.toml").write_text(POLICY)
    code = """
        fleet = [Recorder(f"agent-{number}", guard="all.toml") for number in range(300)]
        assert [agent.tool(len)("abc") for agent in fleet] == [3] * 300
        assert held()[0] <= 7 and held()[1] < 30, held()
        fleet[0].close()
        del fleet, recorder, web_search
        while held() != at_first:
            time.sleep(0.05)
        os._exit(0)
    """
    agent = run_agent(deployment, code, first=COUNTING, SEALTRAIL_RECORDER_MODE=mode)
    assert (agent.returncode, agent.stderr) == (0, "")
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [3] * 300


@pytest.mark.parametrize("mode", ["block", "spool", "observe"])
def test_closing_one_delivers_its_events_and_leaves_the_other_recording(deployment, mode):
    with Recorder("stays", config=deployment.config, mode=mode) as stays:
        with Recorder("goes", config=deployment.config, mode=mode) as goes:
            goes.log("last words")
        assert [event["kind"] for event in events_in(deployment)] == ["log", "stream_close"]
        assert stays.tool(len)("abc") == 3
    assert len(assert_whole_streams(events_in(deployment))) == 2


@pytest.mark.parametrize("mode", ["block", "spool"])
def test_a_dropped_recorders_events_outlast_an_outage(deployment, outage, spool, mode):
    others = set(threading.enumerate())
    Recorder("dropped", config=outage.settings(mode=mode, spool_dir=spool)).log("kept")
    own = set(threading.enumerate()) - others
    senders = [thread for thread in own if thread.name != "sealtrail-orders"]
    senders[0].join(1.5)
    assert all(thread.is_alive() for thread in senders)
    outage.end()
    wait_until(lambda: not any(thread.is_alive() for thread in own))
    assert [event["kind"] for event in events_in(deployment)] == ["log", "stream_close"]
    assert folders_in(spool / deployment.topics.events) == []


def test_a_call_keeps_its_dropped_recorder_open(deployment):
    call = Recorder("agent-1", config=deployment.config).call("slow").begin()
    threading.Event().wait(1)
    call.finish()
    del call
    wait_until(lambda: events_in(deployment, "stream_close"))
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [3]


def test_closing_one_in_an_outage_drops_nothing_of_the_other(deployment, outage, caplog):
    settings = outage.settings(timeout_seconds=1)
    with Recorder("stays", config=settings) as stays:
        stays.log("waits")
        with Recorder("goes", config=settings) as goes:
            goes.log("late")
        assert "did not acknowledge: 2" in caplog.text
        outage.end()
        wait_until(lambda: len(deployment.consume()) == 3)
    assert len(assert_whole_streams(events_in(deployment))) == 2


FLEET = """
    fleet = [Recorder(f"agent-{number}") for number in range(300)]
    for agent in fleet:
        agent.log("busy")
"""


def test_sigterm_ends_every_stream(deployment):
    agent = run_agent(deployment, FLEET + "    os.kill(os.getpid(), signal.SIGTERM)")
    assert (agent.returncode, agent.stderr) == (-signal.SIGTERM, "")
    assert len(assert_whole_streams(events_in(deployment))) == 300


def test_an_exit_in_an_outage_waits_once_for_all(deployment, outage):
    away = {"SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS": outage.address, "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": "1"}
    assert run_agent(deployment, FLEET, **away).stderr.count("did not acknowledge: 2") == 300


def test_a_child_that_drops_or_closes_recorders_leaves_its_parents_alone(deployment):
    code = """
        other = Recorder("other")
        other.log("parent")
        if (child := os.fork()) == 0:
            del other
            web_search("child")
            recorder.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        other.log("parent again")
    """
    assert run_agent(deployment, code).stderr == ""
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [3, 3]


def test_a_new_recorder_follows_a_changed_policy(deployment, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    settings = replace(deployment.settings, policy=PolicySettings(file=policy))
    with Recorder("earlier", config=settings):
        policy.write_text(POLICY + '[privacy]\npersonal_fields = ["shoe"]\n')
        with Recorder("later", config=settings) as later:
            later.call("fit", {"shoe": "wide-brogue"}).finish()
    assert "wide-brogue" not in events_in(deployment)[0]["arguments"]


@pytest.mark.parametrize("mode", ["block", "spool"])
def test_too_many_open_files_is_named_wherever_they_run_out(deployment, mode):
    code = f"""
        from sealtrail.errors import ConfigError
        Recorder("imports", mode={mode!r}).close()
        recorder.close()
        files = []
        try:
            while True:
                files.append(open(os.devnull))
        except OSError:
            pass
        while True:
            try:
                Recorder("one-more", mode={mode!r})
                break
            except ConfigError as error:
                print(error)
                files.pop().close()
    """
    agent = run_agent(deployment, code, first=COUNTING)
    assert agent.returncode == 0, agent.stderr
    assert {line.partition(":")[0] for line in agent.stdout.splitlines()} == {"Too many open files"}


def test_a_busy_queue_does_not_hold_up_another():
    thread, ran, go = BackgroundThread(), [], threading.Event()
    busy, quiet = JobQueue(thread, os.getpid), JobQueue(thread, os.getpid)
    busy.add(go.wait)
    for _ in range(100):
        busy.add(lambda: ran.append("busy"))
    quiet.add(lambda: ran.append("quiet"))
    go.set()
    assert busy.catch_up(60)
    thread.stop()
    assert ran.index("quiet") <= 1
