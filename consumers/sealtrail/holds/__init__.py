"""Legal holds: a locked register of cases, and the S3 flags and retention that follow from it."""

from sealtrail.holds.register import Hold, HoldRegister
from sealtrail.holds.releases import register_of

__all__ = ["Hold", "HoldRegister", "register_of"]
