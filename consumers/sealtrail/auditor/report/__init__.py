"""Gathers all that a period's report shows. `sealtrail.auditor.pages` lays it out."""

from sealtrail.auditor.report.gathering import Contents, gather, second_reading

__all__ = ["Contents", "gather", "second_reading"]
