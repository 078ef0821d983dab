"""What `verify --deep` can still say of signatures, streams and approvals once content is gone."""

import json

import pytest

from sealtrail.chain.content import CONTENT_HEADER
from sealtrail.chain.keys import SigningKey
from sealtrail.events.codec import encode
from sealtrail.policy.decisions import ATTRIBUTE
from sealtrail.policy.load import load_policy, parse_policy
from sealtrail.verify import EventChecks, verify
from tests.investigating import archives
from tests.support.content import split_record
from tests.verify.erasable import Erasable, call


@pytest.fixture
def intent(desk):
    desk.approved()
    desk.send()
    [found] = [event for event in desk.recorder.events if event.get("execution_status") == "started"]
    return archives.call(**{name: found[name] for name in found if name != "kind"} | {"stream_id": ""})


def deep(made, policy, excised=()):
    if excised:
        made.excise(0, excised)
    archive = made.buckets().open()
    report = verify(archive, deep=EventChecks(archive, policy))
    return [problem.kind for problem in report.problems], " ".join(report.unchecked)


def judged(desk, events, excised=()):
    return deep(Erasable(events), load_policy(desk.policy_file), excised)


@pytest.mark.parametrize("excised", [(), (0,), (0, 1), (2,), (0, 1, 2)])
def test_an_approved_call_holds_whichever_of_its_records_are_excised(desk, intent, excised):
    ended = archives.outcome(intent, arguments=intent["arguments"], result_summary="sent")
    problems, unchecked = judged(desk, [intent, intent, ended], excised)
    assert (problems, "arguments of approved calls" in unchecked) == ([], 0 in excised)


def test_an_outcome_finds_its_intent_in_the_other_topic(desk, intent):
    ended, policy = archives.outcome(intent, result_summary="sent"), load_policy(desk.policy_file)
    assert deep(Erasable([ended]).with_locked(encode(intent)), policy)[0] == []
    assert deep(Erasable([intent]).with_locked(encode(ended)), policy, [0])[0] == []
    assert deep(Erasable([ended]), policy)[0] == ["approval-missing"]


def test_excising_hides_no_missing_forged_or_reused_approval(desk, intent):
    attributes = json.loads(intent["attributes"])
    attributes[ATTRIBUTE]["expires_ms"] += 1
    changes = [{"attributes": ""}, {"attributes": json.dumps(attributes)}, {}]
    others = [intent | change | {"event_id": f"other-{n}"} for n, change in enumerate(changes)]
    problems, _ = judged(desk, [intent, *others], range(4))
    assert problems == ["approval-missing", "approval-bad", "approval-reused"]


def test_garbling_its_content_does_not_spare_a_call_the_check_of_its_arguments(desk, intent):
    garbled = split_record(intent) | {"headers": ((CONTENT_HEADER, b"junk"),)}
    assert judged(desk, [garbled])[0] == ["approval-bad"]


def test_a_command_that_is_gone_is_judged_by_its_approval_or_else_said_to_be_unjudged(desk, intent):
    approved = intent | {"tool_name": "Bash"}
    bare = approved | {"event_id": "bare", "attributes": ""}
    problems, unchecked = judged(desk, [approved, approved | {"event_id": "again"}, bare], range(3))
    assert (problems, "may have needed more approval: 1." in unchecked) == (["approval-reused"], True)


@pytest.mark.parametrize("excised", [(), (0, 1)])
def test_a_signature_covers_the_content_also_once_that_is_gone(excised):
    key = SigningKey("own", bytes(32))
    policy = f'[roles.r]\nagents = ["a"]\n[signers.s]\nagents = ["a"]\nkeys = ["{key.public.format()}"]'
    signed, other = split_record(call("a"), key), split_record(call("b"), key)
    swapped = other | {"headers": (signed["headers"][0], other["headers"][1])}
    assert deep(Erasable([signed, swapped]), parse_policy(policy), excised)[0] == ["signature-bad"]


def test_a_stream_may_move_from_one_topic_to_the_other():
    first, second, _, fourth = (call("x", stream_id="s", stream_seq=number) for number in range(4))
    assert deep(Erasable([second]).with_locked(encode(first)), None, [0])[0] == []
    assert deep(Erasable([second, fourth]).with_locked(encode(first)), None)[0] == ["stream-hole"]
