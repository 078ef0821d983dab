import signal
import subprocess
import sys
import textwrap

from tests.support.recording import assert_whole_streams, events_in

SET_UP = """
import multiprocessing, os, signal, sys
from sealtrail.recorder import Recorder

recorder = Recorder(agent_id="researcher-01")

@recorder.tool
def web_search(query: str) -> str: ...
"""


def run_agent(deployment, code):
    """The agent finds ./sealtrail.toml by itself."""
    command = [sys.executable, "-W", "ignore", "-c", SET_UP + textwrap.dedent(code)]
    return subprocess.run(command, cwd=deployment.folder, capture_output=True, text=True, timeout=120)


def test_an_agent_killed_inside_a_tool_leaves_its_intent(deployment):
    # Without the wait for the acknowledgement, this dies before it has even connected.
    agent = run_agent(deployment, "recorder.tool(os.kill)(os.getpid(), signal.SIGKILL)")
    assert agent.returncode == -signal.SIGKILL
    (intent,) = events_in(deployment)
    assert (intent["tool_name"], intent["execution_status"]) == ("kill", "started")


def test_an_uncaught_exception_without_close_still_delivers(deployment):
    agent = run_agent(
        deployment,
        """
        with recorder.session("sess-42"):
            web_search("object lock")
            for number in range(500):
                recorder.log("busy")
            raise RuntimeError
        """,
    )
    assert agent.stderr.endswith("RuntimeError\n")
    events = events_in(deployment)
    assert_whole_streams(events)
    assert (len(events), events[-2]["outcome"]) == (505, "failure: RuntimeError")


def test_each_forked_child_has_its_own_stream(deployment):
    agent = run_agent(
        deployment,
        """
        web_search("before")
        for works in (True, False):
            if (child := os.fork()) == 0:
                if works:
                    web_search("forked")
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        workers = [multiprocessing.get_context("fork").Process(target=web_search, args=[n]) for n in "abcd"]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        web_search("after")
        """,
    )
    assert (agent.returncode, agent.stderr) == (0, "")
    streams = assert_whole_streams(events_in(deployment))
    assert sorted(map(len, streams.values())) == [3, 3, 3, 3, 3, 5]
