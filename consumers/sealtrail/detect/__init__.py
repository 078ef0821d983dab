"""Runs the rules: on Kafka, with exactly-once alerts, and again over an archive."""
