import asyncio
import json
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import pytest
from click.testing import CliRunner
from fastmcp import Client

from sealtrail.cli.main import main
from sealtrail.integrations.mcp_proxy.http.bridge import bridging
from sealtrail.integrations.mcp_proxy.servers import Program
from sealtrail.recorder import MemoryRecorder, Recorder
from tests.integrations import mcp_server
from tests.integrations.proxying import Wire, call, in_thread, recording_of, request, served
from tests.operating.tools import Probe
from tests.support.commands import SEALTRAIL, environment
from tests.support.recording import dead_broker, events_in
from tests.support.waiting import wait_until

SERVER = [sys.executable, mcp_server.__file__]
OLDER = [sys.executable, str(Path(__file__).with_name("older_mcp_server.py"))]


def ask(transport, *calls):
    async def converse():
        async with Client(transport) as client:
            return [await client.call_tool_mcp(name, arguments) for name, arguments in calls]

    return asyncio.run(converse())


def test_a_stdio_server_is_recorded_and_stdout_holds_only_the_protocol(deployment):
    variables = environment({"SEALTRAIL_CONFIG": deployment.config, "MEANT_FOR_SERVER": "passed on"})
    command = [*SEALTRAIL, "mcp", "--agent", "desk", "--", *SERVER]
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:

        def send(method, **more):
            proxy.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, **more}).encode() + b"\n")
            proxy.stdin.flush()

        def request(method, **params):
            send(method, id=1, params=params)
            while "id" not in (reply := json.loads(proxy.stdout.readline())):
                pass
            return reply["result"]

        client = {"name": "test", "version": "1"}
        hello = request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send("notifications/initialized")
        assert hello["serverInfo"]["name"] == "library"
        assert {tool["name"] for tool in request("tools/list")["tools"]} == {"search", "delete"}
        assert request("resources/read", uri="notes://today")["contents"][0]["text"] == "Nothing new."
        queries = ("MEANT_FOR_SERVER", "SEALTRAIL_CONFIG", "fail")
        results = [request("tools/call", name="search", arguments={"query": query}) for query in queries]
        assert proxy.communicate(timeout=60)[0] == b""
    assert proxy.returncode == 0

    assert [result["content"][0]["text"] for result in results] == ["passed on", "search 2", "No such page."]
    events = events_in(deployment)
    statuses = [event["execution_status"] for event in events if event["kind"] == "tool_call"]
    assert statuses == ["started", "success", "started", "success", "started", "failure"]
    assert [event["kind"] for event in events[-2:]] == ["session_end", "stream_close"]


@pytest.fixture
def http_server():
    with in_thread(mcp_server.server.http_app()) as url:
        yield url


def test_http_in_front_and_behind(deployment, http_server):
    options = ["--agent", "desk", "--port", "0", "--monitor-port", "0", "--header", "X-Token: Bearer $TOKEN"]
    proxy = deployment.start("mcp", *options, http_server, env={"TOKEN": "any"})
    url = wait_until(lambda: re.search(r"http://\S+/mcp", proxy.log()))[0]
    Probe.of(proxy).wait_until_ready()

    (result,) = ask(url, ("search", {"query": "x-token"}))
    proxy.stop()

    assert result.content[0].text == "Bearer any"
    assert [event["execution_status"] for event in events_in(deployment, "tool_call")] == [
        "started",
        "success",
    ]


def test_a_new_client_reaches_a_server_of_an_older_protocol():
    async def converse():
        async with served(bridging(recording_of(recorder), partial(Program, OLDER))) as url:
            for _ in range(2):
                async with Client(url) as client:
                    for _ in range(2):
                        await client.call_tool("count", {})

    recorder = MemoryRecorder()
    asyncio.run(converse())
    assert [call["result_summary"] for call in recorder.calls] == ["1", "2", "1", "2"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 415),
        ({"Host": "LocalHost:80", "Origin": "http://[::1]:3000"}, 415),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.2"}, 403),
        ({"Origin": "https://example.com"}, 403),
    ],
)
def test_only_this_hosts_own_names_get_as_far_as_the_check_of_the_body(headers, status):
    async def post():
        async with (
            served(bridging(recording_of(MemoryRecorder()), partial(Program, SERVER))) as url,
            aiohttp.ClientSession() as session,
            session.post(url, data="text", headers=headers) as response,
        ):
            return response.status

    assert asyncio.run(post()) == status


def lines_of(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


def statuses_in(deployment):
    return [event["execution_status"] for event in events_in(deployment, "tool_call")]


def test_calls_keep_their_order_and_are_answered_after_the_input_ends(deployment):
    script = lines_of(
        request("initialize", 0), *(call("count", id) for id in range(1, 30)), request("ping", 30)
    )
    direct = subprocess.run(OLDER, input=script, capture_output=True, text=True)
    proxied = deployment.run("mcp", "--agent", "desk", *OLDER, input=script)
    assert (proxied.returncode, proxied.stdout) == (0, direct.stdout)


def test_a_server_that_dies_ends_the_proxy_with_its_code_and_its_call_fails(deployment):
    dying = [sys.executable, "-c", "print('Starting'); input(); raise SystemExit(7)"]
    proxied = deployment.run("mcp", "--agent", "desk", *dying, input=lines_of(call("count")))
    assert (proxied.returncode, proxied.stdout) == (7, "Starting\n")
    assert statuses_in(deployment) == ["started", "failure"]


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_and_the_open_call(deployment, number):
    stuck = [
        sys.executable,
        "-c",
        "import os, time; input(); print(os.getpid(), flush=True); time.sleep(200)",
    ]
    command, variables = (
        [*SEALTRAIL, "mcp", "--agent", "desk", *stuck],
        {"SEALTRAIL_CONFIG": deployment.config},
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a shell's background jobs ignore SIGINT
    with subprocess.Popen(command, env=environment(variables), text=True, preexec_fn=heed, **pipes) as proxy:
        print(json.dumps(call("count")), file=proxy.stdin, flush=True)
        server_id = int(proxy.stdout.readline())
        proxy.send_signal(number)
        proxy.wait(60)
        assert not psutil.pid_exists(server_id)
        assert "Traceback" not in proxy.stderr.read()
    assert statuses_in(deployment) == ["started", "failure"]


def test_a_proxy_on_stdio_starts_without_the_slow_libraries():
    check = (
        "import sys, sealtrail.cli.mcp; print({'aiohttp', 'mcp', 'sqlalchemy', 'boto3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.slow
def test_with_kafka_away_the_server_is_not_called(monkeypatch):
    with dead_broker() as variables:
        for name, value in {**variables, "SEALTRAIL_RECORDER_RETRY_SECONDS": "1"}.items():
            monkeypatch.setenv(name, value)
        with Recorder("desk") as recorder:
            wire = Wire(recorder)
            result = asyncio.run(wire.ask(call("search")))["result"]
    assert (result["isError"], wire.to_server) == (True, [])
    assert "did not run" in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["no-such-program --flag"], "no program"),
        (["--header", "A: b", sys.executable], "only with a URL"),
        (["--header", "A", "http://127.0.0.1:0/mcp"], "NAME: VALUE"),
        (["--header", "A: $NOT_SET", "http://127.0.0.1:0/mcp"], "not set"),
        (["http://127.0.0.1:port/mcp"], "not a valid URL"),
    ],
)
def test_wrong_usage_is_explained(words, problem):
    result = CliRunner().invoke(main, ["mcp", "--agent", "desk", *words])
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr
