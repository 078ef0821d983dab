"""Alerts, in the form of OCSF Detection Findings."""
