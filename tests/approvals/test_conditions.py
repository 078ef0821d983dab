"""Rules that depend on arguments: what the guard holds, and what `verify` and the detectors say."""

import json
from dataclasses import dataclass, field
from decimal import Decimal

import pytest

from sealtrail.approvals.review import terms_of
from sealtrail.errors import ConfigError
from sealtrail.events.codec import encode
from sealtrail.policy.decisions import ATTRIBUTE
from sealtrail.policy.load import load_policy, parse_policy
from tests.approvals.desk import FINANCE, REFUNDS, REVIEWER, RefundDesk, request_in
from tests.approvals.test_proof_without_content import judged
from tests.detect.driver import Driver
from tests.detect.ocsf import valid_finding
from tests.investigating import archives

MAIL = {"tool": "notify", "via": {"name": "mail"}}
ANN, BOB, CY = (f"{name}@example.com" for name in ("ann", "bob", "cy"))


@dataclass
class Channel:
    name: str = field(repr=False)


CALLS = [
    *(({"amount": amount}, None) for amount in (0, 100, 100.0, 99.99)),
    *(({"amount": amount}, "refunds") for amount in (100.01, 1000, -1, Decimal("100.01"))),
    *(({"amount": amount}, "large") for amount in (1001, 10**400, "5000", "fifty", True, None, [5], {})),
    *(({"amount": amount}, "large") for amount in (float("nan"), float("-inf"), Decimal("sNaN"))),
    ({"Amount": 5}, "large"),
    ({"amount": 5, "Amount": 5000}, "large"),
    ({}, "large"),
    (MAIL | {"to": [ANN, BOB], "cc": None}, None),
    (MAIL | {"to": ANN}, None),
    (MAIL | {"to": [ANN, BOB], "cc": [CY]}, "mass_mail"),
    (MAIL | {"to": [f"{ANN} {BOB} {CY}"]}, "mass_mail"),
    (MAIL | {"to": "sales; legal, board"}, "mass_mail"),
    (MAIL | {"to": [[ANN]]}, "mass_mail"),
    (MAIL | {"to": {"all": True}}, "mass_mail"),
    (MAIL, "mass_mail"),
    (MAIL | {"recipients": [ANN, BOB, CY], "cc": []}, "mass_mail"),
    (MAIL | {"to": ANN, "CC": [BOB, CY]}, "mass_mail"),
    (MAIL | {"to": [{"name": "Lee, Ann", "email": ANN}, {"id": 7}]}, None),
    (MAIL | {"to": [{"group": "sales", "members": [ANN, BOB, CY]}]}, "mass_mail"),
    (MAIL | {"to": "+1 415 555 0101 +1 415 555 0102 +1 415 555 0103"}, "mass_mail"),
    (MAIL | {"to": ["+1 415 555 0101", "+1 415 555 0102"]}, None),
    (MAIL | {"to": ANN, "via": {"name": "Mail"}}, "mass_mail"),
    (MAIL | {"to": ANN, "via": Channel("mail")}, "mass_mail"),  # its name is left out of the record
]


@pytest.fixture
def desk(tmp_path):
    return RefundDesk(tmp_path)


def as_sealed(event, **changes):
    fields = {name: event[name] for name in event if name != "kind"}
    if str(fields["arguments"]).startswith("[hashed: "):  # a memory recorder has parsed this JSON text
        fields["arguments"] = json.dumps(fields["arguments"])
    return archives.call(**fields | changes)


def alerts(desk, *events):
    findings = Driver("allowlist", desk.policy_file.read_text()).feed(*map(encode, events)).findings
    return [valid_finding(json.dumps(finding))["unmapped"]["kind"] for finding in findings]


@pytest.mark.parametrize(("call", "rule"), CALLS, ids=lambda value: repr(value)[-40:])
def test_the_guard_verify_and_the_detectors_agree(desk, call, rule):
    assert desk.rule_of(**call) == rule
    attempt = next(event for event in desk.recorder.events if event["kind"] == "tool_call")
    as_if_it_ran = as_sealed(attempt, execution_status="started", intent_id="", stream_id="")
    problems, unchecked = judged(desk, [as_if_it_ran])
    assert (problems, "hidden" in unchecked) == (["approval-missing"] if rule else [], False)
    assert alerts(desk, as_if_it_ran) == (["unapproved_call"] if rule else [])


def test_a_small_decimal_runs_and_a_small_text_does_not_though_both_are_recorded_alike(desk):
    assert desk.rule_of(amount="50") == "large"
    intent = as_sealed(desk.intent(amount=Decimal(50)))
    problems, unchecked = judged(desk, [intent])
    assert (problems, "may have needed more approval: 1." in unchecked, alerts(desk, intent)) == (
        [],
        True,
        [],
    )


@pytest.mark.parametrize(
    ("call", "because"),
    [
        ({"amount": 500}, "amount is above 100"),
        ({"amount": -5}, "amount is below 0"),
        ({"amount": "5"}, "amount is not a number"),
        ({}, "amount is missing"),
        ({"amount": 5, "AMOUNT": 5}, "amount is also spelt another way"),
        (MAIL | {"cc": ANN}, "to is missing"),
        (MAIL | {"to": [ANN, BOB, CY]}, "there are more than 2 in to, cc"),
        (MAIL | {"to": {}}, "to, cc cannot be counted"),
        (MAIL | {"to": ANN, "via": {"name": "fax"}}, "via.name is other than mail"),
    ],
)
def test_the_reviewer_is_told_why(desk, call, because):
    assert terms_of(desk.requests.get(request_in(desk.send(**call)))).because == [because]


@pytest.mark.parametrize(
    "privacy", ['personal_fields = ["amount"]', 'hashed_fields = ["amount"]', 'hashed_tools = ["refund"]', ""]
)
def test_a_hidden_amount_is_said_to_be_unchecked_and_hides_no_bad_approval(tmp_path, privacy):
    desk = RefundDesk(tmp_path, more=f"[privacy]\n{privacy}")
    small, large = as_sealed(desk.intent(amount=5)), as_sealed(desk.intent(REVIEWER, FINANCE, amount=5000))
    assert ("5000" in large["arguments"]) == (not privacy)
    attributes = json.loads(large["attributes"])
    attributes[ATTRIBUTE][1]["expires_ms"] += 1
    forged = large | {"event_id": "forged", "attributes": json.dumps(attributes)}
    problems, unchecked = judged(desk, [small, large, forged], () if privacy else range(3))
    assert (problems, "may have needed more approval: 1." in unchecked) == (["approval-bad"], True)
    assert (alerts(desk, small, large), alerts(desk, forged)) == ([], ["unapproved_call"])


def test_one_approval_of_an_excised_call_leaves_open_whether_it_needed_two(desk):
    intent = as_sealed(desk.intent(REVIEWER, amount=500))
    assert "more approval" not in judged(desk, [intent])[1]
    problems, unchecked = judged(desk, [intent], [0])
    assert (problems, "may have needed more approval: 1." in unchecked) == ([], True)


def test_a_hashed_command_is_said_to_be_unchecked(tmp_path):
    table = f'[approvals.push]\ncommands = ["git push"]\nreviewers = ["{REVIEWER.public.format()}"]'
    desk = RefundDesk(tmp_path, more=table)
    intent = archives.call(
        "Bash", "started", agent_id="support-01", arguments={"command": "[hashed: sha256:0]"}
    )
    assert "may have needed more approval: 1." in judged(desk, [intent])[1]


def test_an_outcome_without_arguments_and_a_waiting_call_need_no_approval(desk):
    intent = as_sealed(desk.intent(amount=5))
    waiting = as_sealed(intent, event_id="waiting", execution_status="rejected", arguments={"amount": 500})
    events = [intent, archives.outcome(intent, arguments=""), waiting]
    assert (judged(desk, events)[0], alerts(desk, *events)) == ([], [])
    assert judged(desk, [intent, archives.outcome(intent, arguments={"amount": 500})])[0] == [
        "approval-missing"
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('when = [{ argument = "a", abov = 1 }]', "Did you mean `above`"),
        ('when = { argument = "a" }', "one test"),
        ('when = [{ argument = "a", above = 1, other_than = [1] }]', "one test"),
        ('when = [{ argument = "a", above = "100" }]', "got `str`"),
        ('when = [{ argument = "a", above = nan }]', "finite"),
        ('when = [{ argument = ["a", "b"], above = 1 }]', "of its own"),
        ('when = "amount > 100"', "argument = "),
        ("when = []", "length"),
        ("quorum = 2", "List that many"),
        ('reversible = "no"', "Expected `bool"),
    ],
)
def test_mistakes_in_a_rule(line, message):
    table = f'[approvals.b]\ntools = ["a"]\nreviewers = ["{REVIEWER.public.format()}"]\n{line}'
    with pytest.raises(ConfigError, match=rf"line {REFUNDS.count(chr(10)) + 4}: .*{message}"):
        parse_policy(REFUNDS + table)


def test_a_policy_as_an_editor_saves_it(desk):
    desk.policy_file.write_bytes(b"\xef\xbb\xbf" + REFUNDS.replace("\n", "\r\n").encode())
    assert [rule.quorum for rule in load_policy(desk.policy_file).approvals] == [2, 1, 1]
