"""That a named person examined a period, and what they saw. It is sealed as an operator's action."""

from sealtrail.auditor.reviews.record import ACTION, Review, pin_of, read_review, review_of

__all__ = ["ACTION", "Review", "pin_of", "read_review", "review_of"]
