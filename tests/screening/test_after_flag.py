import json

import pytest

from sealtrail.errors import RefusedError
from sealtrail.policy.lint import lint_policy
from sealtrail.policy.load import load_policy
from sealtrail.policy.recorded_calls import judge_call
from tests.approvals.desk import Desk, request_in
from tests.screening.flags import flags

HIDDEN = "pass\u200bword"


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.edit_policy(
        "[approvals.mail]", '[guard.roles.mailer.screen]\nmodel = ""\n[approvals.mail]\nafter_flag = true'
    )
    desk.recorder = desk.new_recorder()
    return desk


def sealed_intents(recorder):
    intents = [event for event in recorder.events if event.get("execution_status") == "started"]
    as_text = ("arguments", "attributes")
    return [one | {name: json.dumps(one[name], separators=(",", ":")) for name in as_text} for one in intents]


def test_a_flag_makes_the_rest_of_its_session_need_approval(desk):
    desk.send()
    desk.new_recorder().screen_input(HIDDEN, session_id="s1")  # as another process would
    approval_id = request_in(desk.send())
    assert len(desk.sent) == 1
    desk.send(session_id="s2")
    desk.decide(approval_id)
    desk.send()
    assert len(desk.sent) == 3
    assert "awaits a reviewer" in desk.send(body="Again.")

    policy = load_policy(desk.policy_file)
    before, _, approved = intents = sealed_intents(desk.recorder)
    judged = [judge_call(policy, intent, has_content=True) for intent in intents]
    assert [(one.kind, bool(one.decision)) for one in judged] == [("", False), ("", False), ("", True)]
    unapproved = approved | {"attributes": '{"sealtrail.after_flag":true}'}
    assert judge_call(policy, unapproved, has_content=True).kind == "approval-missing"
    excised = judge_call(policy, before | {"arguments": "", "attributes": ""}, has_content=False)
    assert (excised.kind, excised.in_doubt) == ("", True)


def test_a_hand_off_is_no_way_around_a_flag(desk):
    helper = desk.new_recorder("mailer-02")
    with desk.recorder.session("s1"):
        desk.recorder.mask_result(HIDDEN)
        with helper.session("inner"):
            assert "awaits a reviewer" in desk.send(helper, "inner")


def test_a_flag_that_cannot_be_kept_blocks_its_text(desk):
    (desk.folder / "state").write_text("not a folder")
    with pytest.raises(RefusedError):
        desk.recorder.screen_input(HIDDEN)
    assert flags(desk.recorder) == [("input", "hidden_characters", "block")]
    assert "could not check" in desk.send()


def test_a_rule_that_no_screen_can_set_off_is_warned_of(desk):
    assert lint_policy(load_policy(desk.policy_file)) == []
    desk.edit_policy('[guard.roles.mailer.screen]\nmodel = ""', "")
    assert "no role has a screen" in lint_policy(load_policy(desk.policy_file))[0]
