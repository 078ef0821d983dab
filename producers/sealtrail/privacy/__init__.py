"""Keeps secrets and personal data out of events.

redactor = open_redactor(settings)
writer = EventWriter(sink, redactor=redactor)
"""

from sealtrail.privacy.redactor import Redactor, open_redactor

__all__ = ["Redactor", "open_redactor"]
