"""Sends alerts and events on to a webhook, Splunk or an OTLP collector, at least once and in order."""
