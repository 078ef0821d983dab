"""What the rejections rule and a drafted policy make of calls that a real guard held for approval."""

import asyncio
from contextlib import closing

import pytest

from sealtrail.detect.suggest import Draft
from sealtrail.errors import RefusedError
from sealtrail.events.codec import decode, encode
from sealtrail.events.held_calls import ATTRIBUTE, awaits_approval
from sealtrail.integrations.runs import AgentRun
from sealtrail.writer.prepare import prepare
from tests.approvals.desk import MAIL, POLICY, request_in
from tests.detect.driver import Driver
from tests.detect.events import created

TICKETS = [f"ticket-{number}" for number in range(20)]


def judged(desk):
    """The alerts' counts, and whether a draft has to raise the limit."""
    for ticket in TICKETS:
        desk.recorder.tool(len, name="Bash", session_id=ticket)([])
    values = [encode(prepare(event)) for event in desk.recorder.events]
    findings = Driver("rejections", POLICY).feed(*values).idle_until(60).findings
    with closing(Draft()) as draft:
        for value in values:
            draft.add(decode(value), 0)
        return {finding["count"] for finding in created(findings)}, "[rejections]" in draft.text()


def test_waiting_is_no_rejection_however_often_the_agent_asks(desk):
    for ticket in TICKETS:
        assert request_in(desk.send(session_id=ticket)) == request_in(desk.send(session_id=ticket))
    assert judged(desk) == (set(), False)


def test_a_reviewers_denial_counts_whatever_its_reason_and_waiting_does_not_dilute_it(desk):
    for ticket in TICKETS[:6]:
        [waiting] = {desk.send(session_id=ticket) for _ in range(5)}
        desk.decide(request_in(waiting), "denied", reason=f"{waiting} {ATTRIBUTE}")
        assert "denied" in desk.send(session_id=ticket)
    assert judged(desk) == ({6}, True)


def test_neither_the_guards_words_nor_its_attribute_hide_a_rejection(desk):
    reason = desk.send()
    copied = desk.recorder.calls[0]["attributes"]
    for _ in range(3):
        desk.recorder.rejected("send_email", copied, reason=reason, attributes=copied)
        with pytest.raises(RefusedError):
            desk.recorder.call("forbidden", attributes=copied).begin()
    assert judged(desk) == ({6}, True)


@pytest.mark.parametrize("own", ["short", "long " * 20_000], ids=["short", "cut"])
def test_an_adapters_call_waits_too_and_keeps_its_attributes(desk, own):
    async def call():
        async with AgentRun(desk.recorder, "s1", own).acall("send_email", MAIL, "call-1"):
            pytest.fail("It ran.")

    with pytest.raises(RefusedError) as refusal:
        asyncio.run(call())
    [held] = desk.recorder.calls
    assert awaits_approval(held) and held["attributes"][ATTRIBUTE] == request_in(str(refusal.value))
    assert held["attributes"]["agent_name"][:5] == own[:5]
