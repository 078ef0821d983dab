"""One action under two requests."""

import click
import pytest
from click.testing import CliRunner

from sealtrail.approvals.review import siblings_of, that_ran, warnings_about
from sealtrail.approvals.store import Sibling
from sealtrail.cli.main import main
from tests.approvals.desk import MAIL, REVIEWER, Desk, request_in
from tests.approvals.test_commands import key_option, rows

REWORDED = {"body": "Your money is on its way."}


def siblings(desk, approval_id):
    return siblings_of(desk.requests, desk.requests.get(approval_id))


def test_each_open_request_is_warned_whichever_sibling_ran(any_desk):
    desk = any_desk
    first, second, third = (request_in(desk.send(body=body)) for body in "abc")
    elsewhere = request_in(desk.send(session_id="s2"))
    assert siblings(desk, first) == []
    desk.decide(second)
    assert "is approved too" in warnings_about(siblings(desk, first))[0]
    desk.send(body="b")
    later = request_in(desk.send(body="d"))
    assert [that_ran(siblings(desk, one)) for one in (first, third, later)] == [[second]] * 3
    assert siblings(desk, elsewhere) == siblings(desk, second) == []


def test_a_crashed_sibling_warns_until_it_is_settled_as_not_run(desk):
    first, second = desk.approved(), request_in(desk.send(**REWORDED))
    desk.recorder.call("send_email", MAIL, session_id="s1").begin()
    assert "still running" in warnings_about(siblings(desk, second))[0]
    desk.decide(first, "not_run")
    assert siblings(desk, second) == []


@pytest.mark.parametrize("change", [REWORDED, {"note": "again"}, {"why": "the customer asked for it"}])
@pytest.mark.parametrize("order", [1, -1])
def test_of_two_approved_wordings_the_second_to_run_needs_a_new_approval(desk, change, order):
    (_, runs), (held_id, held) = [(desk.approved(**one), one) for one in ({}, change)][::order]
    desk.send(**runs)
    assert request_in(desk.send(**held)) == held_id
    assert (len(desk.sent), desk.steps().count("reopened")) == (1, 1)
    desk.decide(held_id)
    assert desk.send(**held) == {"receipt_id": "msg-2"}


@pytest.mark.parametrize("change", [{"to": "bob@example.com"}, {"copies": 2, **REWORDED}])
def test_two_approved_actions_both_run(desk, change):
    desk.approved()
    desk.approved(**change)
    assert [desk.send(), desk.send(**change)] == [{"receipt_id": "msg-1"}, {"receipt_id": "msg-2"}]


@pytest.mark.partitions(1)
def test_the_reviewer_is_warned_by_every_command(deployment, monkeypatch):
    desk = Desk(deployment.folder)
    key = key_option(desk.folder, REVIEWER)

    def run(*args, **options):
        return CliRunner().invoke(
            main, list(map(str, ("--config", deployment.config, "approvals", *args))), **options
        )

    first, second = desk.approved(), request_in(desk.send(**REWORDED))
    with monkeypatch.context() as patch:
        patch.setattr(click, "confirm", lambda *_, **__: desk.send())  # it runs while the reviewer reads
        late = run("approve", second, *key)
    assert (late.exit_code, f"{first} ran meanwhile" in late.stderr) == (1, True)
    assert desk.requests.get(second).state == "pending"

    warning = f"Request {first} of this agent, session and tool already ran."
    assert "a sibling already ran" in run("list").stdout
    assert warning in run("show", second).stdout
    for command in (["list"], ["show", second]):
        [row] = rows(run(*command, "--json").stdout)
        ran = {"approval_id": first, "state": "consumed", "outcome": "success", "receipt_id": "msg-1"}
        assert row["siblings"] == [ran] and warning in row["warnings"][0]
    assert warning in run("approve", second, *key, input="n\n").stdout
    assert warning in run("approve", second, *key, "--yes").stderr
    assert desk.send(**REWORDED) == {"receipt_id": "msg-2"}


def test_one_warning_names_a_few_siblings_of_a_kind():
    [warning] = warnings_about([Sibling(name, "consumed", "success", None) for name in "abcd"])
    assert warning.startswith("Each of the requests a, b, c and others of this agent, session and tool")
