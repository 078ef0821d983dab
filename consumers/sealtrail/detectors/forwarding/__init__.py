"""Sends alerts, and on request events, to a webhook, to Splunk or to an OpenTelemetry collector.

A `Lane` reads topics as a consumer group and commits what its `Courier` has got a `Receiver` to accept.
"""

from sealtrail.detectors.forwarding.destination import Destination, destination_of
from sealtrail.detectors.forwarding.lane import Lane

__all__ = ["Destination", "Lane", "destination_of"]
