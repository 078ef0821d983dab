"""Gathers all that a period's report shows. `sealtrail.auditor.pages` lays it out."""
