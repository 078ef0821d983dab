"""Sends alerts and events on to a webhook, Splunk, Slack or an OTLP collector, at least once and in order."""

from sealtrail.forward.destination import Destination, destination_of
from sealtrail.forward.forwarder import Forwarder

__all__ = ["Destination", "Forwarder", "destination_of"]
