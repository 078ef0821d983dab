"""Holds an archive against its anchor log, and that log against the auditor's authorities and witnesses."""

from sealtrail.verify.anchors.check import AnchorChecks

__all__ = ["AnchorChecks"]
