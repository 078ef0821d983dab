import signal

import pytest

from tests.recorder.agents import run_agent
from tests.support.recording import assert_whole_streams, events_in

pytestmark = pytest.mark.partitions(1)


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


BUSY_UNTIL_SIGTERM = """
    for number in range(500):
        recorder.log("busy")
    os.kill(os.getpid(), signal.SIGTERM)
    print("went on")
"""


def test_sigterm_delivers_and_still_ends_the_process(deployment):
    agent = run_agent(deployment, BUSY_UNTIL_SIGTERM)
    assert (agent.returncode, agent.stdout, agent.stderr) == (-signal.SIGTERM, "", "")
    assert [len(stream) for stream in assert_whole_streams(events_in(deployment)).values()] == [501]


def test_sigterm_with_kafka_away_counts_aloud(deployment, outage):
    agent = run_agent(deployment, BUSY_UNTIL_SIGTERM, SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS=outage.address)
    assert agent.returncode == -signal.SIGTERM
    assert "did not acknowledge: 501" in agent.stderr


def test_the_applications_own_sigterm_handling_stands(deployment):
    code = """
        os.kill(os.getpid(), signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        Recorder("second")
        previous = signal.signal(signal.SIGTERM, lambda *given: (previous(*given), print("passed on")))
        os.kill(os.getpid(), signal.SIGTERM)
        web_search("still recording")
    """
    first = "import signal; signal.signal(signal.SIGTERM, lambda *_: print('own'))"
    agent = run_agent(deployment, code, first=first)
    assert (agent.returncode, agent.stdout) == (0, "own\npassed on\n")
    assert len(events_in(deployment)) == 3
