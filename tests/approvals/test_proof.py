"""What `verify --deep` says of intents that a real guard made, and of changed copies."""

import json

import pytest

from sealtrail.auditor.deep.inspection import Inspection
from sealtrail.auditor.verify import verify
from sealtrail.events.times import format_ns
from sealtrail.policy.decisions import ATTRIBUTE
from sealtrail.policy.loading import load_policy
from tests.approvals.desk import MAIL, REVIEWER
from tests.investigating.archives import FolderArchive, call

HOUR_NS = 3600 * 10**9


@pytest.fixture
def intent(desk):
    desk.approved()
    desk.send()
    [found] = [event for event in desk.recorder.events if event.get("execution_status") == "started"]
    return found | {"stream_id": ""}


def problems(desk, *events):
    archive = FolderArchive(desk.folder / "sealed", partitions=2)
    for number, event in enumerate(events):
        archive.add(call(**{name: event[name] for name in event if name != "kind"}), partition=number % 2)
    opened = archive.seal().open()
    report = verify(opened, deep=Inspection(opened, load_policy(desk.policy_file)))
    return [f"{problem.kind}: {problem.message}" for problem in report.problems]


def test_an_approved_call_holds_also_when_resent_or_its_reviewer_has_left(desk, intent):
    line = REVIEWER.public.format()
    desk.edit_policy(line, f"{line} until={format_ns(intent['timestamp'] + 10**9)}")
    refused = call("send_email", "rejected", agent_id="mailer-01")
    assert problems(desk, intent, intent, refused) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"attributes": {}}, "approval-missing"),
        ({"attributes": "{", "execution_status": "success"}, "approval-missing"),
        ({"attributes": {}, "intent_id": "x"}, "approval-missing"),
        (
            {"attributes": {}, "tool_name": "Bash", "arguments": {"command": "ls; git push"}},
            "approval-missing",
        ),
        ({"attributes": {ATTRIBUTE: "yes"}}, "cannot be checked"),
        ({"arguments": "[" * 100_000}, "cannot be checked"),
        ({"arguments": MAIL | {"to": "[email]", "body": "Other."}}, "of another call"),
        ({"session_id": "s2"}, "of another call"),
        ({"agent_id": "mailer-02"}, "of another call"),
        ({"parent_agent_id": REVIEWER.public.name}, "other than the agent"),
    ],
    ids=lambda value: json.dumps(value)[:30],
)
def test_a_call_without_its_own_approval(desk, intent, change, expected):
    [problem] = problems(desk, intent | change)
    assert expected in problem


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_call_outside_its_approvals_time(desk, intent, hours):
    [problem] = problems(desk, intent | {"timestamp": intent["timestamp"] + hours * HOUR_NS})
    assert "not in force" in problem


def test_a_changed_decision(desk, intent):
    intent["attributes"][ATTRIBUTE]["expires_ms"] += 1
    [problem] = problems(desk, intent)
    assert "not validly signed" in problem


def test_a_reviewer_revoked_before_the_call(desk, intent):
    line = REVIEWER.public.format()
    desk.edit_policy(line, f"{line} until={format_ns(intent['timestamp'])}")
    [problem] = problems(desk, intent)
    assert "did not allow" in problem


def test_an_approval_used_twice(desk, intent):
    [problem] = problems(desk, intent, intent | {"event_id": "again"})
    assert problem.startswith("approval-reused")
