"""Refuses the erasure of a person who is under a hold, and also where that cannot be told."""

from collections.abc import Callable, Collection

from sealtrail.errors import SealtrailError
from sealtrail.holds.contents import Traits, is_held
from sealtrail.holds.register import Hold
from sealtrail.reader.archive import Archive


def refuse_if_held(holds: Collection[Hold], pseudonyms: Collection[str], records: Collection[Traits]) -> None:
    """`records` are those with one of the pseudonyms: re-sent copies and those that do not decode too."""
    cases = {hold.case for hold in holds if _forbids(hold, pseudonyms, records)}
    if cases:
        raise SealtrailError(
            f"This person's events are under the legal hold of {', '.join(sorted(cases))}, so nothing was "
            "erased. Erase once `sealtrail hold release` has ended it."
        )


def refuse_if_damaged(holds: Collection[Hold], open_archive: Callable[[], Archive]) -> None:
    """Damage to the archive stands in the way only where it lies in a held range."""
    for hold in {hold.span: hold for hold in holds}.values():
        archive = open_archive()
        for sealed in archive.manifests("events", hold.span):
            archive.segment(sealed)
        if archive.report.verdict == "tampered":
            raise SealtrailError(
                f"Part of what {hold.case} holds does not verify, and may hold this person's events, so "
                "nothing was erased.",
                fix="Run `sealtrail verify`.",
            )


def _forbids(hold: Hold, pseudonyms: Collection[str], records: Collection[Traits]) -> bool:
    if hold.scope.arrivals:
        return False  # the hold that it serves decides
    if hold.scope.pseudonyms:
        return not set(hold.scope.pseudonyms).isdisjoint(pseudonyms)
    return any(is_held(hold, record) for record in records)
