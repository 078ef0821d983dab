"""Finds the alerts that were raised, the events that each points to, and their triage."""

from sealtrail.alerts.evidence import Evidence, gather_evidence
from sealtrail.alerts.filters import AlertFilter
from sealtrail.alerts.topics import PublishedAlert, latest_alerts, read_alerts

__all__ = ["AlertFilter", "Evidence", "PublishedAlert", "gather_evidence", "latest_alerts", "read_alerts"]
