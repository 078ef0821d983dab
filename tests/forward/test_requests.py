"""Announcing the calls that wait for approval."""

import json
import time

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from sealtrail.base.partition import Partition
from sealtrail.events.codec import encode
from sealtrail.events.content import CONTENT_HEADER, split
from sealtrail.forward import slack
from sealtrail.forward.outgoing import Place
from sealtrail.forward.requests import request_item
from sealtrail.kafka.lag import LagReader
from sealtrail.monitoring.progress import group_statuses
from sealtrail.recorder import Recorder
from tests.approvals.desk import RefundDesk, request_in
from tests.approvals.test_commands import runner
from tests.forward.receivers import SECRET, finding
from tests.forward.test_slack import HOSTILE

ID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def step(**changes):
    event = {"kind": "approval", "event_id": "e", "agent_id": "a", "timestamp": 0}
    return event | {"approval_id": ID, "step": "requested"} | changes


def item_of(value, headers=None):
    return request_item(value, Place(Partition("t", 0), 0, int(time.time() * 1000)), headers)


@pytest.mark.partitions(1)
def test_each_format_announces_a_waiting_call_without_its_arguments(deployment, receiver, monkeypatch):
    desk, run = RefundDesk(deployment.folder), runner(deployment.config)
    deployment.config.write_text(
        f'{deployment.config.read_text()}\n[guard]\nenabled = true\nstate_dir = "s"\n'
    )
    deployment.produce(finding("an alert"), topic=deployment.topics.alerts("allowlist"))
    with Recorder("support-01", config=deployment.config) as agent:
        desk.send(agent, amount=5)
        approval_id = request_in(desk.send(agent, amount=7654321.5, note="walrus"))
    monkeypatch.setenv("SEALTRAIL_FORWARD_SECRET", SECRET)
    monkeypatch.setenv("SEALTRAIL_CONSOLE_URL", "https://audit.example.com/")
    for to in ("webhook", "slack", "splunk", "otlp"):
        receiver.script(then=(200, b'{"code":0}' if to == "splunk" else b"", {}))
        run("forward", "--to", to, "--url", receiver.url, "--approvals", "--no-alerts", "--once")
    for request in receiver.accepted:
        assert f"https://audit.example.com/approvals/{approval_id}".encode() in request.body
        assert b"7654321" not in request.body and b"walrus" not in request.body
    webhook, chat, splunk, otlp = receiver.accepted
    message = webhook.verified()
    assert message["type"] == "approval.requested"
    assert {"rule": "large", "quorum": 2, "reversible": False}.items() <= message["data"].items()
    assert b"Can be undone: no" in chat.body
    assert splunk.lines()[0]["sourcetype"] == "sealtrail:approval"
    [record] = ExportLogsServiceRequest.FromString(otlp.body).resource_logs[0].scope_logs[0].log_records
    assert (record.event_name, record.severity_text) == ("sealtrail.approval.requested", "INFO")
    run("forward", "--to", "webhook", "--url", receiver.url, "--no-alerts", "--once", code=2)
    kafka = LagReader(deployment.settings.kafka)
    forwarders = [one for one in group_statuses(kafka, kafka.groups()) if one.job.startswith("forward.")]
    assert [one.lag.records for one in forwarders] == [0] * 4  # the alert is not theirs to forward


@pytest.mark.parametrize(
    "changes", [{"step": "consumed"}, {"approval_id": "../x"}, {"details": '{"expires_ms": 1000}'}]
)
def test_what_waits_for_nobody_is_not_announced(changes):
    assert (item_of(encode(step(**changes))), item_of(b"junk")) == (None, None)


def test_details_are_read_from_erasable_content_and_are_not_needed():
    value, header = split(step(step="reopened", details='{"rule": "large", "note": "walrus"}'))
    item = item_of(value, [(CONTENT_HEADER, header)])
    assert item.fields["rule"] == "large" and b"walrus" not in item.json
    assert item_of(encode(step(details='"[hashed: sha256:0]"'))).fields["approval_id"] == ID


def test_an_agents_text_stays_text_in_slack():
    event = step(
        agent_id=HOSTILE, tool_name=HOSTILE, session_id=HOSTILE, details=json.dumps({"rule": HOSTILE})
    )
    message = json.dumps(slack.message_of(item_of(encode(event))), ensure_ascii=False)
    assert not any(mark in message for mark in ("<", ">", "://", "\u202e"))
