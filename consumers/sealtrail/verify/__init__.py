"""Gives an archive its verdict: every manifest and segment, the auditor's pins, and the events inside."""

from sealtrail.verify.archive import verify
from sealtrail.verify.events.runner import EventChecks
from sealtrail.verify.pins import parse_pins

__all__ = ["EventChecks", "parse_pins", "verify"]
