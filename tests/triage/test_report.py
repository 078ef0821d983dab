import re

from sealtrail.base.times import to_ns
from sealtrail.ocsf.alert import Alert, Analytic, FindingInfo
from tests.investigating.archives import START, FolderArchive, call, event

START_MS = to_ns(START) // 10**6


def step(action, *ids, **details):
    seen = [{"id": uid, "count": 1, "last_seen_time": START_MS} for uid in ids]
    return event("operator_action", action=action, details={"format": 1, "alerts": seen, **details})


def test_the_report_shows_how_long_triage_took_even_after_its_period(tmp_path):
    archive = FolderArchive(tmp_path).add(call())
    for uid in "abc":
        info = FindingInfo(uid=uid, analytic=Analytic("allowlist"))
        archive.add(Alert(info, 1, START_MS, 4).encode(), content="alerts")
    archive.add(step("alert_acknowledged", "a"), content="control", minute=10).seal(2)
    archive.add(step("alert_closed", "a", "b", resolution="duplicate"), content="control", minute=30).seal()
    result = archive.run("report", "--until", "2026-03-02T10:00", "--out", tmp_path / "report.html")
    assert result.exit_code == 0, result.stderr
    page = re.sub(r"\s+", " ", (tmp_path / "report.html").read_text())
    assert "2 closed as duplicate, 1 new." in page
    assert "Time to acknowledge: median 1 h 20 min, longest 2 h 30 min, over 2 of 3." in page
    assert "Time to close: median 2 h 30 min" in page
