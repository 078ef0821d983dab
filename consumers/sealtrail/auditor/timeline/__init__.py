"""The calls of a session, agent or trace, in order, with those of the agents that it handed work to."""

from sealtrail.auditor.timeline.selecting import Subject, Timeline

__all__ = ["Subject", "Timeline"]
