"""`verify --deep`: what the events themselves say about their completeness and their authors."""

from sealtrail.auditor.deep.inspection import Inspection

__all__ = ["Inspection"]
