"""Alerts, in the form of OCSF Detection Findings."""

from sealtrail.ocsf.alert import Activity, Alert, Severity, bounded, parse_alert, pipeline_notice

__all__ = ["Activity", "Alert", "Severity", "bounded", "parse_alert", "pipeline_notice"]
