"""From many alerts to the few that matter, and from one alert to the calls behind it."""

from sealtrail.detectors.triage.choosing import Selection, find_alert
from sealtrail.detectors.triage.evidence import Exhibit, gather_evidence
from sealtrail.detectors.triage.sources import Sources

__all__ = ["Exhibit", "Selection", "Sources", "find_alert", "gather_evidence"]
