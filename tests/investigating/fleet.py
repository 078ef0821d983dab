"""A made-up day of a small fleet. `python -m tests.investigating.fleet` redraws the docs' screenshot."""

import contextlib
import random
import tempfile
from datetime import timedelta
from pathlib import Path

import msgspec

from sealtrail.base.times import to_ns
from sealtrail.ocsf.alert import Activity, Alert, Analytic, FindingInfo, Severity
from sealtrail.reports.reviews import review_of
from sealtrail.verify.archive import verify
from tests.investigating.archives import START, FolderArchive, call, event
from tests.investigating.browser import chromium

POLICY = """
[roles.support]
agents = ["support-*"]

[register]
controller = "Example Shop Ltd"
contact = "privacy@example.com"

[register.purposes.customer_support]
agents = ["support-*"]
legal_basis = "contract"
data_subjects = ["customers"]
data = ["email"]
recipients = ["*.example.com"]
retention = "2 years after the ticket closes"
"""
AGENTS = ["support-1", "support-2", "researcher-1", "billing-1"]


def alert(uid, message, count=1, time=START, rule="allowlist"):
    time_ms = to_ns(time) // 10**6
    seen = {"first_seen_time": time_ms, "last_seen_time": time_ms}
    info = FindingInfo(uid=uid, title=message, analytic=Analytic(rule), **seen)
    return Alert(info, Activity.CREATE, time_ms, Severity.HIGH, message, count).encode()


def review(archive, since, until, by="auditor", reason="Daily review"):
    verify(opened := archive.open())
    details = msgspec.to_builtins(review_of(opened, since, until))
    return event("operator_action", agent_id=by, action="reviewed", reason=reason, details=details)


def a_day(archive):
    chance = random.Random(1)
    for hour in range(24):
        for partition, agent in enumerate(AGENTS):
            asleep = partition > 1 and 10 + partition <= hour < 21
            for _ in range(0 if asleep else chance.randint(30, 45) + 6 * abs(14 - hour)):
                breach = agent == "researcher-1" and hour == 6 and chance.random() < 0.6
                status = "rejected" if breach or chance.random() < 0.01 else "success"
                personal = ["arguments.email"] if "support" in agent else []
                made = call(
                    "lookup",
                    status,
                    agent_id=agent,
                    cost_usd=chance.random() / 20,
                    personal_data_fields=personal,
                )
                archive.add(made, partition=partition, minute=chance.randrange(60))
        if hour == 6:
            message = "researcher-1 called delete_records, which its role does not list."
            archive.add(alert("5f0c9a7e", message, 46, archive.hour), content="alerts")
            archive.add(
                call(agent_id="billing-1", purpose="marketing", recipients=["ads.example.net"]), partition=3
            )
        if hour == 23:
            archive.add(review(archive, START, START + timedelta(hours=15)), content="control")
        archive.seal()
    return archive


if __name__ == "__main__":
    image = Path("docs/images/report.png").resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), chromium() as browser:
        fleet = a_day(FolderArchive(Path(), partitions=4, retain_days=1095))
        Path("policy.toml").write_text(POLICY)
        Path("pin").write_text(fleet.run("checkpoint").stdout)
        fleet.run("report", "--policy", "policy.toml", "--pin", "pin", "--retain-days", "1095")
        page = browser.new_page(viewport={"width": 1008, "height": 600})
        page.goto(Path("report.html").resolve().as_uri())
        bottom = page.locator("#agents").bounding_box()["y"]
        page.screenshot(path=image, full_page=True, clip={"x": 0, "y": 0, "width": 1008, "height": bottom})
