"""Proofs and exports, which somebody else can check offline with a public key."""

from sealtrail.evidence.export.check import check_export, is_export
from sealtrail.evidence.proof import check_proof, prove

__all__ = ["check_export", "check_proof", "is_export", "prove"]
