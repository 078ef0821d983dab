"""Reads an archive, and hands back only what it has verified. What is wrong becomes a finding."""

from sealtrail.reader.archive import Archive, ChainEntry
from sealtrail.reader.events import SealedEvent, read_events, read_sealed_alerts
from sealtrail.reader.findings import Finding, Report, Verdict

__all__ = [
    "Archive",
    "ChainEntry",
    "Finding",
    "Report",
    "SealedEvent",
    "Verdict",
    "read_events",
    "read_sealed_alerts",
]
