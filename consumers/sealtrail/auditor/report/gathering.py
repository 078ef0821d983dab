"""Reads an archive that has just been verified."""

import copy
from dataclasses import dataclass

from sealtrail.auditor.findings import Report
from sealtrail.auditor.holds.register import Hold, list_holds
from sealtrail.auditor.reader import Archive, Span
from sealtrail.auditor.report.activity import Activity
from sealtrail.auditor.report.oversight import Alerts, Control, read_alerts, read_control
from sealtrail.auditor.report.picture import Picture
from sealtrail.auditor.report.register import Processing, processing
from sealtrail.auditor.tables.database import Tables
from sealtrail.errors import SealtrailError, UnavailableError
from sealtrail.policy.model import Policy
from sealtrail.policy.register import Register


@dataclass(frozen=True)
class Contents:
    archive: Archive
    span: Span
    policy: Policy | None
    picture: Picture
    activity: Activity
    undecodable: int
    alerts: Alerts
    control: Control
    holds: list[Hold] | None  # None if they could not be read
    processing: Processing


def second_reading(verified: Archive) -> Archive:
    """It ends at the same manifests, and leaves the first reading's counts alone."""
    again = copy.copy(verified)
    again.report = Report(verified.report.accepted_ids)
    return again


def gather(verified: Archive, again: Archive, tables: Tables, span: Span, policy: Policy | None) -> Contents:
    """`tables` come from `again`. Damage that only the second reading meets sets the verdict too."""
    report = verified.report
    alerts, control = read_alerts(again, span), read_control(again, span)
    picture = Picture(again, span, report.problems + report.accepted + again.report.problems)
    report.add(problem for problem in again.report.problems if problem.level == "tampered")
    return Contents(
        archive=verified,
        span=span,
        policy=policy,
        picture=picture,
        activity=Activity(tables, picture.start, picture.end),
        undecodable=tables.snapshot.undecodable,
        alerts=alerts,
        control=control,
        holds=_holds(verified, span),
        processing=processing(tables, policy.register if policy else Register()),
    )


def _holds(archive: Archive, span: Span) -> list[Hold] | None:
    try:
        holds = list_holds(archive.store)
    except UnavailableError:
        raise
    except SealtrailError as error:
        archive.report.unchecked.append(f"Legal holds: {error}")
        return None
    return [hold for hold in holds if hold.touches(span)]
