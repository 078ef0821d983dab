"""Finds the alerts that were raised, and the events that each points to."""
