"""Keeps secrets and personal data out of events.

redactor = open_redactor(settings)
writer = EventWriter(sink, redactor=redactor)
shown_to_model = redactor.mask(result, personal=False)
"""

from sealtrail.privacy.opening import open_redactor
from sealtrail.privacy.redactor import Redactor

__all__ = ["Redactor", "open_redactor"]
