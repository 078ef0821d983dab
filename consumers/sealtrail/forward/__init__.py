"""Sends alerts and events on to a webhook, Splunk or an OTLP collector."""
