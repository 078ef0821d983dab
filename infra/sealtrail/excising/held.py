"""Decides whether a legal hold covers a record's content."""

from collections.abc import Collection

from sealtrail.excising.selectors import Parts
from sealtrail.holds import Hold
from sealtrail.holds.events import cases_holding, facts_of
from sealtrail.privacy.spellings import ANY_MARK


def cases_of(parts: Parts, holds: Collection[Hold]) -> set[str]:
    """A hold on a person covers the records with one of their pseudonyms, in the envelope or the content."""
    if not holds:
        return set()
    text = b" ".join([*parts.locked_bytes(), *parts.content]).decode(errors="replace")
    pseudonyms = [code for _, code in ANY_MARK.findall(text)]
    return cases_holding(holds, pseudonyms, [facts_of(parts.record.time_ms, parts.envelope)])
