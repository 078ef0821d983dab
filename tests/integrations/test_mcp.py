import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from click.testing import CliRunner
from fastmcp import Client
from fastmcp.client.transports import FastMCPTransport, StdioTransport

from sealtrail.cli.main import main
from sealtrail.integrations.mcp_proxy import recording_proxy
from sealtrail.integrations.runs import NO_SUCH_TOOL, AgentRun
from sealtrail.recorder import MemoryRecorder, Recorder
from tests.integrations import mcp_server
from tests.operating.tools import Probe
from tests.support.commands import SEALTRAIL, environment
from tests.support.recording import dead_broker, events_in
from tests.support.waiting import wait_until

SERVER = [sys.executable, mcp_server.__file__]


def ask(transport, *calls):
    async def converse():
        async with Client(transport) as client:
            return [await client.call_tool_mcp(name, arguments) for name, arguments in calls]

    return asyncio.run(converse())


def in_process(recorder):
    return recording_proxy(FastMCPTransport(mcp_server.server), AgentRun(recorder, "session-1"))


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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(mcp_server.server.http_app(), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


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
        server = StdioTransport(sys.executable, [str(Path(__file__).with_name("older_mcp_server.py"))])
        async with Client(recording_proxy(server, AgentRun(recorder, "session-1"))) as client:
            results = [await client.call_tool("count", {}) for _ in range(2)]
        await server.close()
        return [result.content[0].text for result in results]

    recorder = MemoryRecorder()
    assert asyncio.run(converse()) == ["1", "2"]
    assert [call["result_summary"] for call in recorder.calls] == ["1", "2"]


def test_a_tool_that_does_not_exist_is_a_rejected_call():
    recorder = MemoryRecorder()
    (result,) = ask(in_process(recorder), ("wire_money", {}))
    assert result.is_error
    assert [call["rejection_reason"] for call in recorder.calls] == [NO_SUCH_TOOL]


def test_the_guard_refuses_and_masks(policy_file, monkeypatch):
    monkeypatch.setenv("KEY", "ghp_" + "a1B2c3" * 6)
    recorder = MemoryRecorder(guard=policy_file)
    found, refused = ask(in_process(recorder), ("search", {"query": "KEY"}), ("delete", {}))

    assert (found.content[0].text, found.structured_content) == ("[secret]", {"result": "[secret]"})
    assert (refused.is_error, refused.content[0].text) == (True, recorder.calls[1]["rejection_reason"])
    assert "KEY" in mcp_server.searches


@pytest.mark.slow
def test_with_kafka_away_the_server_is_not_called(monkeypatch):
    with dead_broker() as variables:
        for name, value in {**variables, "SEALTRAIL_RECORDER_RETRY_SECONDS": "1"}.items():
            monkeypatch.setenv(name, value)
        with Recorder("desk") as recorder:
            (result,) = ask(in_process(recorder), ("search", {"query": "unrecorded"}))
    assert result.is_error
    assert "did not run" in result.content[0].text
    assert "unrecorded" not in mcp_server.searches


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["no-such-program --flag"], "no program"),
        (["--header", "A: b", sys.executable], "only with a URL"),
        (["--header", "A", "http://127.0.0.1:0/mcp"], "NAME: VALUE"),
        (["--header", "A: $NOT_SET", "http://127.0.0.1:0/mcp"], "not set"),
    ],
)
def test_wrong_usage_is_explained(words, problem):
    result = CliRunner().invoke(main, ["mcp", "--agent", "desk", *words])
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr
