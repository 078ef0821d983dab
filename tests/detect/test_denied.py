"""A credential that the agent asked for and did not get."""

import json
from contextlib import closing

import pytest

from sealtrail.alerts.evidence import Evidence
from sealtrail.alerts.text import describe_evidence
from sealtrail.detect.suggest import Draft
from sealtrail.events.codec import decode, encode
from tests.detect.driver import Driver
from tests.detect.events import POLICY, call, uid
from tests.detect.ocsf import valid_finding


def access(granted, handle="vault", agent="researcher-1"):
    event = {"kind": "credential_access", "event_id": "a", "agent_id": agent, "timestamp": 0}
    return encode({**event, "credential_handles_used": [handle], "granted": granted})


@pytest.mark.parametrize("agent", ["researcher-1", "stranger"])
def test_the_alert_says_that_it_was_denied(agent):
    [finding] = Driver("credentials").feed(access(False, agent=agent)).findings
    assert "was denied the credential vault" in valid_finding(json.dumps(finding))["message"]
    assert "used" not in json.dumps(finding)


def test_a_refused_call_only_tried_to_use_its_credentials():
    tied = POLICY + '[credentials.search_api_key]\ntools = ["web_search"]\n'
    refused = call(tool="read_file", status="rejected", credential_handles_used=["search_api_key", "vault"])
    untied, unapproved = Driver("credentials", tied).feed(refused).findings
    assert "tried to use the credential search_api_key with the tool read_file" in untied["message"]
    assert "tried to use the credential vault" in unapproved["message"]


def test_the_id_is_that_of_a_use_and_a_use_is_stored_as_ever():
    denied, used = (Driver("credentials").feed(access(granted)) for granted in (False, True))
    assert uid(denied.findings[0]) == uid(used.findings[0])
    assert b"denied" not in b"".join(used.saved().values())
    assert "denied" not in json.dumps(used.findings)


def test_a_use_does_not_hide_in_the_episode_of_a_denial():
    driver = Driver("credentials").feed(access(False))
    driver.restart()
    first, update, close = (
        driver.feed(access(True), call(credential_handles_used=["vault"])).idle_until(10**6).findings
    )
    assert (update["activity_name"], uid(update), close["count"]) == ("Update", uid(first), 3)
    assert close["message"].count("used the credential vault") == 1


def test_the_evidence_says_so():
    row = decode(access(False)) | {"evidence": True, "sealed": True, "broker_time": "2027-01-01T00:00:00Z"}
    assert "credential_access  was denied" in "\n".join(describe_evidence([Evidence("Evidence", [row])]))


def test_a_draft_marks_what_was_only_ever_denied():
    with closing(Draft()) as draft:
        for value in (access(False), access(False, "mail"), access(True, "mail")):
            draft.add(decode(value), 0)
        assert '  "mail",\n  "vault",  # was denied every time\n' in draft.text()
