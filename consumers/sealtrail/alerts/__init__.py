"""Finds the alerts that were raised, and the events that each points to."""

from sealtrail.alerts.evidence import Evidence, gather_evidence
from sealtrail.alerts.topics import AlertFilter, PublishedAlert, latest_alerts, read_alerts

__all__ = ["AlertFilter", "Evidence", "PublishedAlert", "gather_evidence", "latest_alerts", "read_alerts"]
