"""Sends alerts, and on request events, to a webhook, to Splunk or to an OpenTelemetry collector.

A `Lane` reads topics as a consumer group and commits what its `Courier` has got a `Receiver` to accept.
"""
