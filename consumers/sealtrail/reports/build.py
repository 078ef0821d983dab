"""Collects what a report shows, from an archive that has just been verified."""

from dataclasses import dataclass

from sealtrail.base.times import Span
from sealtrail.policy.model import Policy, Register
from sealtrail.query import QuerySession
from sealtrail.reader import Archive
from sealtrail.reports.activity import Activity
from sealtrail.reports.alerts_and_actions import Alerts, Control, read_alerts, read_control
from sealtrail.reports.coverage_grid import CoverageGrid
from sealtrail.reports.holds import ShownHold
from sealtrail.reports.register import Article30Register, build_register
from sealtrail.reports.response_times import ResponseTimes, response_times


@dataclass(frozen=True)
class Contents:
    archive: Archive
    span: Span
    policy: Policy | None
    grid: CoverageGrid
    activity: Activity
    undecodable: int
    alerts: Alerts
    control: Control
    responses: ResponseTimes
    holds: list[ShownHold] | None  # None if they could not be read
    processing: Article30Register


def read_contents(
    verified: Archive,
    again: Archive,
    database: QuerySession,
    span: Span,
    policy: Policy | None,
    holds: list[ShownHold] | None,
) -> Contents:
    """Reads through `again`, as `database` does. Damage that only this pass meets counts in the verdict."""
    report = verified.report
    alerts, control = read_alerts(again, span), read_control(again, span)
    grid = CoverageGrid(again, span, report.problems + report.accepted + again.report.problems)
    report.add(problem for problem in again.report.problems if problem.level == "tampered")
    return Contents(
        archive=verified,
        span=span,
        policy=policy,
        grid=grid,
        activity=Activity(database, grid.start, grid.end),
        undecodable=database.snapshot.undecodable,
        alerts=alerts,
        control=control,
        responses=response_times(
            (alert.first_seen_ms, control.ledger.triage(alert.seen)) for alert in alerts.latest.values()
        ),
        holds=holds,
        processing=build_register(database, policy.register if policy else Register()),
    )
