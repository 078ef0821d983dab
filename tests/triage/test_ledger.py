import json
from pathlib import Path

import pytest

from sealtrail.alerts.acts import Seen
from sealtrail.alerts.filters import AlertFilter
from sealtrail.alerts.silences import MAX_SILENCE_MS
from sealtrail.alerts.triage import Ledger
from sealtrail.ocsf.alert import Alert, Analytic, FindingInfo, Resource

SAMPLE = Path(__file__).parents[1] / "samples" / "triage-1.jsonl"


def act(action, time_ms, **details):
    details = json.dumps({"format": 1, **details})
    names = {"event_id": f"act-{time_ms}", "agent_id": "ana", "action": action}
    return {"kind": "operator_action", **names, "reason": "", "details": details}, time_ms


def step(name, time_ms, count=1, last_seen=5, **details):
    seen = {"id": "a", "count": count, "last_seen_time": last_seen}
    return act(f"alert_{name}", time_ms, alerts=[seen], **details)


def silence(time_ms, until, **pattern):
    return act(
        "silence_placed", time_ms, until_time=until, **{"rules": [], "agents": [], "tools": [], **pattern}
    )


def ledger_of(*acts):
    ledger = Ledger()
    for one in acts:
        ledger.add(*one)
    return ledger


def alert(rule="allowlist", agents=("w-1",), tools=(), severity=4, **unmapped):
    resources = [*(Resource("agent", name) for name in agents), *(Resource("tool", name) for name in tools)]
    info = FindingInfo(uid="a", analytic=Analytic(rule))
    return Alert(info, 1, 5, severity, resources=resources, unmapped=unmapped)


def test_acts_give_one_state_in_any_order_and_however_often_they_are_read():
    acts = [
        step("acknowledged", 10),
        step("assigned", 20, assignee="bo"),
        step("closed", 30, resolution="other"),
    ]
    triage = ledger_of(*acts).triage(Seen("a", 1, 5))
    assert (triage.status, triage.assignee, triage.acknowledged_time, triage.closed_time) == (
        "closed",
        "bo",
        10,
        30,
    )
    assert ledger_of(*reversed(acts), *acts).triage(Seen("a", 1, 5)) == triage
    assert ledger_of(*acts).triage(Seen("b", 1, 5)).status == "new"


@pytest.mark.parametrize(
    ("count", "last_seen", "status"), [(1, 5, "closed"), (9, 29, "closed"), (1, 31, "closed"), (2, 31, "new")]
)
def test_only_a_violation_after_the_close_brings_an_alert_back(count, last_seen, status):
    ledger = ledger_of(step("closed", 30, resolution="false-positive"))
    assert ledger.triage(Seen("a", count, last_seen)).status == status


def test_an_alert_that_came_back_can_be_handled_again_but_a_late_acknowledgement_undoes_no_close():
    closed = step("closed", 30, resolution="other")
    assert ledger_of(closed, step("acknowledged", 31)).triage(Seen("a", 1, 5)).status == "closed"
    triage = ledger_of(closed, step("acknowledged", 50, 2, 40)).triage(Seen("a", 2, 40))
    assert [entry.step for entry in triage.history] == ["closed", "recurred", "acknowledged"]
    assert (triage.status, triage.resolution) == ("acknowledged", None)


def test_a_malformed_act_is_passed_over_and_a_newer_one_is_counted():
    ledger = ledger_of(act("alert_closed", 1, alerts="a"), step("closed", 2, format=2), silence(3, 10**30))
    assert (ledger.triage(Seen("a", 1, 5)).status, ledger.newer_acts, list(ledger.silences)) == ("new", 1, [])


def test_a_silence_covers_what_was_published_or_waits_while_it_stands():
    silences = ledger_of(silence(100, 200, rules=["Allow*"])).silences
    cases = [(150, 50), (300, 150), (300, 50), (300, 200)]
    assert [bool(silences.covering(alert(), *times)) for times in cases] == [True, True, False, False]
    lifted = ledger_of(silence(100, 200, rules=["*"]), act("silence_lifted", 120, silence="act-100")).silences
    assert [bool(lifted.covering(alert(), 150, published)) for published in (110, 130)] == [True, False]
    endless = ledger_of(silence(100, 2**46, rules=["*"])).silences
    assert endless.covering(alert(), 100 + MAX_SILENCE_MS) is None


def test_a_silence_hides_no_other_agent_or_tool():
    silences = ledger_of(silence(100, 200, agents=["w-*"], tools=["shell"])).silences
    assert silences.covering(alert(agents=["w-1", "w-2"], tools=["shell"]), 150)
    for other in (alert(agents=["w-1", "x"], tools=["shell"]), alert(agents=[], tools=["shell"]), alert()):
        assert silences.covering(other, 150) is None


def test_filters_take_titles_and_let_an_unknown_severity_through():
    own = alert("Secrets Leave", severity=2, kind="sigma")
    assert [own in AlertFilter([rule]) for rule in ("secrets leave", "Sigma", "allowlist")] == [
        True,
        True,
        False,
    ]
    passing = [alert(severity=level) in AlertFilter(min_severity="high") for level in (1, 3, 4, 5, None, [])]
    assert passing == [False, False, True, True, True, True]


def test_the_sample_is_read():
    rows = map(json.loads, SAMPLE.read_text().splitlines())
    ledger = ledger_of(*((row["event"], row["time_ms"]) for row in rows))
    [placed] = ledger.silences
    triage = ledger.triage(Seen("a" * 32, 1, 5))
    assert [entry.step for entry in triage.history] == [
        "acknowledged",
        "assigned",
        "commented",
        "closed",
        "reopened",
    ]
    assert (triage.assignee, placed.agents, ledger.silences.standing(placed.since_ms)) == ("bo", ["w-*"], [])
