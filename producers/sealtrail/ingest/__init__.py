"""Imports events from log files."""
