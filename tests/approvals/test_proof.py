"""What `verify --deep` says of intents that a real guard made, and of changed copies."""

import json

import pytest

from sealtrail.base.times import Span, format_ns
from sealtrail.policy.decisions import ATTRIBUTE
from sealtrail.policy.load import load_policy
from sealtrail.verify.archive import verify
from sealtrail.verify.events.runner import EventChecks
from tests.approvals.desk import MAIL, REVIEWER
from tests.investigating.archives import HOUR, START, FolderArchive, call, outcome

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
    report = verify(opened, deep=EventChecks(opened, load_policy(desk.policy_file)))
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


def test_an_outcome_is_covered_by_its_intent_in_any_order_and_also_when_resent(desk, intent):
    ended = outcome(intent, session_id="", arguments=dict(reversed(intent["arguments"].items())))
    assert problems(desk, intent | {"kind": "tool_call"}, ended, ended) == []
    desk.folder = desk.folder / "reversed"
    assert problems(desk, ended, intent) == []


@pytest.mark.parametrize(
    "change",
    [
        {"intent_id": "nothing"},
        {"intent_id": "nothing", "execution_status": "failure"},
        {"agent_id": "mailer-02"},
        {"session_id": "s2"},
        {"arguments": MAIL | {"body": "Other."}},
        {"tool_name": "Bash", "arguments": {"command": "git push"}},
    ],
    ids=lambda value: json.dumps(value)[:30],
)
def test_an_outcome_without_an_intent_of_its_own(desk, intent, change):
    [problem] = problems(desk, intent, outcome(intent) | change)
    assert problem.startswith("approval-missing")


@pytest.mark.parametrize(
    "named",
    [
        call("send_email", "rejected", agent_id="mailer-01"),
        call("search", "started", agent_id="mailer-01"),
        call("Bash", "started", agent_id="mailer-01", arguments={"command": "git log"}),
    ],
    ids=["refused", "unmarked tool", "unmarked command"],
)
@pytest.mark.parametrize(
    "ran", [{"tool_name": "send_email"}, {"tool_name": "Bash", "arguments": {"command": "git push"}}]
)
def test_an_outcome_cannot_borrow_an_intent_that_needed_no_approval(desk, named, ran):
    [problem] = problems(desk, named, outcome(named) | ran)
    assert problem.startswith("approval-missing")


@pytest.mark.parametrize("first", ["success", "failure", "rejected"])
def test_an_intent_covers_one_outcome(desk, intent, first):
    second = outcome(intent)
    [problem] = problems(desk, intent, call(), outcome(intent, first), second)
    assert problem.startswith("approval-missing") and second["event_id"] in problem


def since_hour(desk, hour, earlier, *later, spoil=lambda archive: None):
    archive = FolderArchive(desk.folder / "sealed")
    archive.add(*(call(**{name: one[name] for name in one if name != "kind"}) for one in earlier))
    spoil(archive.seal(hour).add(*later).seal())
    opened = archive.open()
    return verify(opened, Span(START + hour * HOUR), deep=EventChecks(opened, load_policy(desk.policy_file)))


@pytest.mark.parametrize("hour", [1, 26])
def test_an_intent_before_the_range_is_found_and_adds_nothing_to_the_report(desk, intent, hour):
    ended = outcome(intent)
    report = since_hour(desk, hour, [intent, call("send_email", agent_id="mailer-09"), ended], ended)
    assert (report.verdict, report.records) == ("intact", 1)


@pytest.mark.parametrize("earlier", ["nothing", "ended", "unapproved"])
def test_a_range_hides_no_outcome_without_approval(desk, intent, earlier):
    before = {"nothing": [], "ended": [intent, outcome(intent)], "unapproved": [intent | {"attributes": {}}]}
    report = since_hour(desk, 2, before[earlier], outcome(intent))
    assert [problem.kind for problem in report.problems] == ["approval-missing"]


def test_an_intent_that_cannot_be_read_is_said_to_be_unchecked(desk, intent):
    report = since_hour(desk, 2, [intent], outcome(intent), spoil=lambda one: one.files("*.avro")[0].unlink())
    assert report.problems == []
    assert any("whose intent was not found: 1" in line for line in report.unchecked)


def test_an_outcome_whose_command_is_unknown_is_said_to_be_unchecked(desk):
    report = since_hour(desk, 1, [], call("Bash", agent_id="mailer-01", intent_id="nothing"))
    assert report.problems == []
    assert any("whose intent was not found: 1" in line for line in report.unchecked)
