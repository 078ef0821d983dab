"""Legal holds: a locked register of cases, and the S3 flags and retention that follow from it."""

from sealtrail.holds.register import Hold, HoldRegister

__all__ = ["Hold", "HoldRegister"]
