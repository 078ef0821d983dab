"""Rules that ask for two reviewers."""

import json
import shutil
from contextlib import closing

import msgspec
import pytest

from sealtrail.approvals.review import apply, unsigned_decision
from sealtrail.chain.keys import SigningKey
from sealtrail.errors import ConflictError
from sealtrail.policy.decisions import ATTRIBUTE
from sealtrail.policy.load import load_policy
from tests.approvals.desk import FINANCE, REVIEWER, RefundDesk, request_in
from tests.approvals.test_commands import key_option, runner
from tests.approvals.test_conditions import alerts, as_sealed
from tests.approvals.test_formats import SAMPLE
from tests.approvals.test_proof_without_content import judged


@pytest.fixture
def desk(tmp_path):
    return RefundDesk(tmp_path)


def signed(desk, approval_id, key):
    request = desk.requests.get(approval_id)
    return unsigned_decision(request, "approved", load_policy(desk.policy_file), key.public).signed_by(key)


def test_two_who_decide_at_once_both_count_and_one_who_decides_twice_does_not(tmp_path, database_location):
    desk = RefundDesk(tmp_path, database_location)
    with closing(desk.requests):
        read = desk.requests.get(approval_id := request_in(desk.send(amount=5000)))
        first, again, second = (signed(desk, approval_id, key) for key in (REVIEWER, REVIEWER, FINANCE))
        assert apply(desk.requests, read, first)
        assert not apply(desk.requests, read, again)
        assert not desk.requests.add_decision(read, "approved")
        assert request_in(desk.send(amount=5000)) == approval_id
        assert apply(desk.requests, read, second)
        assert desk.send(amount=5000) == {"receipt_id": "msg-1"}


def test_either_reviewer_can_deny(desk):
    approval_id = desk.approved(amount=5000)
    desk.decide(approval_id, "denied", FINANCE, "No order.")
    assert "No order" in desk.send(amount=5000)


@pytest.mark.parametrize("second", ["none", "the same", "another key of theirs", "of another request"])
def test_whoever_writes_the_database_cannot_make_up_the_second(desk, second):
    spare = SigningKey("Support-Lead", b"t" * 32)
    desk.edit_policy(
        f'"{FINANCE.public.format()}"', f'"{FINANCE.public.format()}", "{spare.public.format()}"'
    )
    other = request_in(desk.send(amount=5000))
    desk.overwrite(other, "void")
    approval_id = request_in(desk.send(amount=5000))
    desk.overwrite(other, "pending")
    first = signed(desk, approval_id, REVIEWER)
    decisions = {
        "none": first,
        "the same": [first, first],
        "another key of theirs": [first, signed(desk, approval_id, spare)],
        "of another request": [first, signed(desk, other, FINANCE)],
    }[second]
    desk.overwrite(approval_id, "approved", decision=msgspec.json.encode(decisions).decode())
    assert "Refused" in desk.send(amount=5000) and desk.sent == []

    attributes = {ATTRIBUTE: msgspec.to_builtins(decisions)}
    ran = as_sealed(desk.recorder.events[-1], execution_status="started", attributes=attributes, stream_id="")
    assert (judged(desk, [ran])[0], alerts(desk, ran)) == (["approval-bad"], ["unapproved_call"])


def test_a_released_database_takes_a_request_for_two(desk):
    shutil.copy(SAMPLE, desk.folder / "approvals.db")
    before = list(desk.requests.each())
    approval_id = desk.approved(amount=5000)
    with pytest.raises(ConflictError, match="approved this request already"):
        desk.decide(approval_id)
    desk.decide(approval_id, key=FINANCE)
    assert desk.send(amount=5000) == {"receipt_id": "msg-1"}
    assert [one for one in desk.requests.each() if one.approval_id != approval_id] == before


def test_the_sample_of_two_decisions_verifies(desk):
    intent = json.loads(SAMPLE.with_name("two-reviewers-1.json").read_text())
    problems, unchecked = judged(desk, [intent])
    assert (problems, "approval" in unchecked.lower(), alerts(desk, intent)) == ([], False, [])


@pytest.mark.partitions(1)
def test_the_commands_say_what_is_at_stake_and_who_is_missing(deployment):
    desk, run = RefundDesk(deployment.folder), runner(deployment.config)
    approval_id = request_in(desk.send(amount=5000))
    shown = run("approvals", "approve", approval_id, *key_option(desk.folder, REVIEWER), input="y\n")
    assert all(text in shown for text in ("CANNOT be undone", "amount is above 1000", "1 of 2 reviewers"))
    assert "approved by 1 of 2" in run("approvals", "list")
    shown = run("approvals", "approve", approval_id, *key_option(desk.folder, FINANCE), input="y\n")
    assert "So far: support-lead+" in shown and "Approved, for one use" in shown
    listed = json.loads(run("approvals", "list", "--json"))
    assert (listed["quorum"], len(listed["approved_by"]), listed["reversible"]) == (2, 2, False)
