"""No free text reaches a locked object, by any way in."""

import asyncio
import json
import re
import sys
import urllib.request
from contextlib import closing

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from msgspec.structs import replace

from sealtrail.events.schema import kinds
from sealtrail.gateway.admission import AGENT_KINDS
from sealtrail.policy.decisions import SALT_ATTRIBUTE, call_hash
from sealtrail.policy.load import load_policy
from sealtrail.reader import read_events
from sealtrail.recorder import Recorder
from sealtrail.service import approvals
from sealtrail.service.archive import open_archive
from sealtrail.service.deployment import Deployment as Service
from sealtrail.settings.sections import GuardSettings
from sealtrail.verify.archive import verify
from sealtrail.verify.events.runner import EventChecks
from tests.approvals.desk import REVIEWER, Desk, request_in
from tests.integrations import mcp_server
from tests.support.commands import SEALTRAIL, environment
from tests.support.content import seeded_event, stored_in
from tests.support.deployment import Deployment
from tests.support.sealing import seal_once
from tests.support.waiting import wait_until

WAYS = ("block", "spool", "observe", "ingest", "logs", "gateway", "otlp", "hook", "mcp", "approval")
UNTOLD = {"SEALTRAIL_PRIVACY_CONTENT": "locked", "SEALTRAIL_RECORDER_FULL_PROMPTS": "true"}


def marker(way):
    return f"quince{way}"


def events_of(way, some_kinds):
    events = [seeded_event(kind, marker(way)) | {"agent_id": way} for kind in some_kinds]
    for event in events:  # a path that names no argument is dropped
        event["personal_data_fields"] = [f"attributes.{marker(way)}"]
        event["attributes"][marker(way)] = "Ann"
    return events


def by_recorder(settings, mode):
    with Recorder(mode, config=settings, mode=mode) as recorder:
        for event in events_of(mode, set(kinds()) - {"stream_close"}):
            recorder._dispatcher.get().write(event)  # no one method sets every field
        with recorder.session(purpose=marker(mode)):
            recorder.tool(lambda text: text, name="echo")(marker(mode))
            with pytest.raises(KeyError):
                recorder.tool({}.pop, name="fail")(marker(mode))


def by_ingest(deployment):
    lines = events_of("ingest", set(kinds()) - {"stream_close"})
    text = marker("logs")
    lines += [
        {"agent": "logs", "event": f"cache miss {text}", "message": text, text: text},
        {"agent": "logs", "event": "error", "error": f"No {text}"},
        {"agent": "logs", "event": "state_change", "key": text, "new": text},
        {"agent": "logs", "event": "session_end", "status": text},
        {"agent": "logs", "tool": "search", "args": text, "status": "failed", "error": text},
    ]
    done = deployment.run("ingest", "-", input="\n".join(map(json.dumps, lines)), env=UNTOLD)
    assert done.returncode == 0, done.stderr


def by_gateway(deployment):
    token = deployment.run("gateway", "token", "add", "all", "--agent", "*").stdout.strip()
    gateway = deployment.start("gateway", "--port", 0, env=UNTOLD)
    url = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+(?=\n)", gateway.output()))[0]
    text = {"stringValue": marker("otlp")}
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "otlp"}}]}
    log = {"body": text, "eventName": marker("otlp"), "attributes": [{"key": marker("otlp"), "value": text}]}
    bodies = {
        "events": events_of("gateway", AGENT_KINDS),
        "logs": {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [log]}]}]},
    }
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for route, body in bodies.items():
        opener.open(urllib.request.Request(f"{url}/v1/{route}", json.dumps(body).encode(), headers)).close()
    assert gateway.stop() == 0


def by_hook(deployment):
    call = {"session_id": "s", "cwd": f"/{marker('hook')}", "tool_name": "Bash", "tool_use_id": "1"}
    call |= {"tool_input": {"command": marker("hook")}, "tool_response": marker("hook")}
    env = {**UNTOLD, "XDG_STATE_HOME": deployment.folder}
    for name in ("PreToolUse", "PostToolUse"):
        given = json.dumps(call | {"hook_event_name": name})
        assert deployment.run("hook", "claude-code", "--agent", "hook", input=given, env=env).returncode == 0


def by_mcp(deployment):
    words = [*SEALTRAIL, "mcp", "--agent", "mcp", "--", sys.executable, mcp_server.__file__]
    env = environment({"SEALTRAIL_CONFIG": deployment.config, **UNTOLD})

    async def search():
        async with Client(StdioTransport(str(words[0]), words[1:], env, keep_alive=False)) as client:
            await client.call_tool("search", {"query": marker("mcp")})

    asyncio.run(search())


def by_approval(settings, desk):
    settings = replace(settings, guard=GuardSettings(enabled=True, state_dir=desk.folder / "state"))
    service = Service(settings)
    with Recorder("mailer-01", config=settings) as agent:
        request = desk.requests.get(request_in(desk.send(agent, body=marker("approval"))))
        prepared = approvals.prepare_decision(service, request, "approved", REVIEWER.public, "")
        approvals.submit_decision(service, prepared, REVIEWER.sign(prepared.decision.message()))
        assert desk.send(agent, body=marker("approval")) == {"receipt_id": "msg-1"}


@pytest.fixture(scope="module")
def sealed(stack, tmp_path_factory):
    """The operator has switched. No agent's own settings say so."""
    with closing(Deployment(stack, tmp_path_factory.mktemp("ways"), 1, content="erasable")) as deployment:
        desk, settings = Desk(deployment.folder), deployment.settings
        settings = replace(
            settings,
            privacy=replace(settings.privacy, content=None, timeout_seconds=60),
            recorder=replace(settings.recorder, full_prompts=True, spool_dir=deployment.folder / "spool"),
        )
        for mode in ("block", "spool", "observe"):
            by_recorder(settings, mode)
        for way in (by_ingest, by_gateway, by_hook, by_mcp):
            way(deployment)
        by_approval(settings, desk)
        seal_once(deployment)
        yield deployment


def archive_of(deployment):
    return open_archive(Service(deployment.settings))


def test_each_marker_is_in_the_content_bucket_and_none_is_in_the_archive(sealed):
    assert re.findall(rb".{0,40}quince\w*", stored_in(sealed, sealed.bucket)) == []
    content = stored_in(sealed, sealed.content_bucket)
    assert [way for way in WAYS if marker(way).encode() not in content] == []
    assert sealed.consume() == []


def test_every_seeded_field_is_read_back(sealed):
    events = [found.event for found in read_events(archive_of(sealed), on_undecodable=pytest.fail)]
    for way in ("block", "spool", "observe", "ingest", "gateway"):
        for seeded in events_of(way, AGENT_KINDS):
            event = next(e for e in events if (e["agent_id"], e["kind"]) == (way, seeded["kind"]))
            lacking = {
                name for name in seeded if "quince" in str(seeded[name]) and "quince" not in str(event[name])
            }
            assert lacking <= {"prompt_hash", "reply_hash"}, (way, event["kind"])  # the writer makes those


def test_the_approval_is_proven_and_its_locked_hash_confirms_no_guess(sealed):
    archive = archive_of(sealed)
    report = verify(archive, deep=EventChecks(archive, load_policy(sealed.policy_file)))
    assert (report.verdict, report.problems) == ("intact", [])
    found = read_events(archive_of(sealed), on_undecodable=pytest.fail)
    [intent] = [one for one in found if SALT_ATTRIBUTE in one.event["attributes"]]
    decision = json.loads(intent.envelope["attributes"])["sealtrail.approval"]
    right_guess = intent.event | {"attributes": intent.envelope["attributes"]}
    assert call_hash(intent.event) == decision["call_hash"] != call_hash(right_guess)
    salt = json.loads(intent.event["attributes"])[SALT_ATTRIBUTE]
    assert salt.encode() not in stored_in(sealed, sealed.bucket)
