"""Runs a policy over an archive, and compares the alerts with those that were sealed."""
